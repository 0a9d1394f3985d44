"""Outlines and names the targets of groups, with models that are far too slow for every frame."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from jointgaze.attention import geometric
from jointgaze.attention.episodes import UPDATE_SECONDS, Episodes
from jointgaze.attention.estimate import Thing
from jointgaze.capture.frame import SLACK, Frame
from jointgaze.capture.space import Space
from jointgaze.config import Options
from jointgaze.messages import Episode, Person, Point
from jointgaze_engines.pictures import Image
from jointgaze_engines.pretrained import Namer, Segmenter


class Examiner:
    def __init__(self, options: Options, segmenter: Segmenter) -> None:
        self._segmenter, self._namer = segmenter, Namer(options.name_model)
        self.thread = ThreadPoolExecutor(1, "jointgaze-examiner")

    def __call__(
        self,
        image: Image,
        space: Space,
        point: Point,
        members: Sequence[Person],
        known: Thing | None,
    ) -> Thing | None:
        if known is None:
            regions = self._segmenter(image, geometric.near_prompts(point))
            index = geometric.choose(point, members, regions, space)
            if index is None:
                return None
            known = geometric.outlined(regions.masks[index])
        return replace(known, name=self._namer(image, known.box))


@dataclass
class _Job:
    begun: float
    future: Future[Thing | None]

    def __getstate__(self) -> tuple[float, Thing | None]:
        return self.begun, self.future.result()

    def __setstate__(self, state: tuple[float, Any]) -> None:
        self.begun, self.future = state[0], Future()
        self.future.set_result(state[1])


class Examinations:
    """One source's jobs: one for each episode, begun at its start."""

    def __init__(self) -> None:
        self._jobs: dict[int, _Job] = {}

    def collect(self, frame: Frame, episodes: Episodes, wait: bool) -> None:
        """A file should `wait`, so that each answer comes at the same frame in every run."""
        for number, job in list(self._jobs.items()):
            due = frame.time - job.begun >= UPDATE_SECONDS - SLACK
            if due and (wait or job.future.done()):
                episodes.identify(number, self._jobs.pop(number).future.result())

    def follow(
        self, events: Sequence[Episode], begin: Callable[[Episode], Future[Thing | None]]
    ) -> None:
        for event in events:
            if event.phase == "start":
                self._jobs[event.id] = _Job(event.time, begin(event))
            elif event.phase == "end" and (job := self._jobs.pop(event.id, None)):
                job.future.cancel()

    def cancel(self) -> None:
        for job in self._jobs.values():
            job.future.cancel()
