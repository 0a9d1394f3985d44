"""The stages that turn frames into results. They need no threads.

Each takes a batch of frames in order, from any sources, and no more than `Inference.batch`.
"""

import math
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar

from jointgaze.attention import episodes
from jointgaze.attention.aids import Aids
from jointgaze.attention.estimate import Attention
from jointgaze.attention.places import without_ignored
from jointgaze.attention.shot import Shot
from jointgaze.config import Options, Place
from jointgaze.errors import JointgazeError
from jointgaze.messages import Result
from jointgaze.perception.change import Change
from jointgaze.perception.cuts import CutDetector
from jointgaze.perception.heads import Heads
from jointgaze.perception.scenery import Scenery
from jointgaze.perception.seen import Seen
from jointgaze.perception.track import Tracker
from jointgaze.perception.veil import Veil
from jointgaze.perception.yolo import YoloDetector
from jointgaze_engines import spec
from jointgaze_engines.backends.select import load_engines
from jointgaze_engines.errors import EngineError
from jointgaze_engines.inference import Features, Sight
from jointgaze_engines.pictures import Image


@dataclass(eq=False)
class Work(Seen):
    """A frame on its way through the stages, each of which fills in its own fields."""

    memory: "Memory"
    result: Result = field(init=False)
    annotated: Image | None = None
    thumbnail: bytes | None = None
    elapsed: float = math.inf  # since the last frame of its shot
    memories: dict[str, bytes] | None = None  # for a checkpoint: what each stage knew after it


Stage = Callable[[Sequence[Work]], None]


class Analysis:
    """The networks, and whatever else all the sources of a run share."""

    def __init__(self, options: Options, threaded: bool = True, cores: int | None = None) -> None:
        self.options = options
        self.numbers = episodes.Numbers()
        self._yolo = options.detector and YoloDetector(options.detector, options.scene)
        setup = replace(options.setup, side_by_side=threaded, cores=cores)
        try:
            self.inference = load_engines(options.backend, setup, options.cache)
            self.aids = Aids(options, patient=threaded)
        except EngineError as error:
            raise JointgazeError(str(error)) from error

    @property
    def stages(self) -> dict[str, Stage]:
        return {
            "detect": self.detect,
            "gaze": self.gaze,
            "scene": self.scene,
            "attend": self.attend,
        }

    def detect(self, works: Sequence[Work]) -> None:
        motions = [*map(self._look, works)]
        pictures = [work.picture for work in works]
        found = (
            map(self._yolo, pictures) if self._yolo else self.inference.detect(pictures, motions)
        )
        for work, candidates in zip(works, found, strict=True):
            if work.cut:
                work.memory.tracker.reset()
                work.memory.veil = Veil()
            if self.options.blur_faces:
                crowd = self.options.scene == "sports"  # whose detector passes over spectators
                work.hidden = work.memory.veil.update(candidates, work.frame.time, crowd)
            xyxy, scores, work.balls = without_ignored(work.memory.place, candidates)
            heads = Heads.ranked(xyxy, scores, self.options.min_head_score)
            if not work.frame.still:
                heads = work.memory.tracker.update(heads, work.frame.time, work.pan)
            work.heads = heads[: spec.MAX_PEOPLE]

    def gaze(self, works: Sequence[Work]) -> None:
        found = self.inference.person([w.picture for w in works], [w.heads.xyxy for w in works])
        for work, traits in zip(works, found, strict=True):
            work.traits = traits

    def scene(self, works: Sequence[Work]) -> None:
        for work in works:
            if work.cut:
                work.memory.scenery.reset()
            elif work.pan is not None:
                work.memory.scenery.pan(work.pan)
            if len(work.heads):
                work.features = work.memory.scenery.update(
                    work.frame, partial(self._features, work), self.aids.background
                )

    def attend(self, works: Sequence[Work]) -> None:
        shots = [*map(self._smooth, works)]
        sights = [
            Sight(w.features, w.heads.xyxy, w.traits, w.balls, w.size)
            for w in works
            if len(w.heads)
        ]
        findings = iter(self.inference.attend(sights))
        for work, shot in zip(works, shots, strict=True):
            least = episodes.least_confidence(self.options, work.frame)
            found = (
                Attention.of(next(findings), work.heads, least)
                if len(work.heads)
                else Attention.empty()
            )
            work.elapsed = work.frame.time - shot.time
            work.result = shot.report(work, found, self.aids)

    def _look(self, work: Work) -> Image | None:
        """Take in the picture, notice a cut, and in sport give what has moved."""
        frame, memory = work.frame, work.memory
        work.picture = self.inference.picture(frame.image)
        if frame.still:
            return None
        work.cut = memory.cuts.update(frame.image) or frame.restart
        work.pan = None if work.cut else memory.cuts.pan
        if self.options.scene != "sports" or self._yolo:
            return None
        if work.cut:
            memory.change = Change()
        return memory.change.update(self.inference.detector_view(work.picture), frame.time)

    def _features(self, work: Work) -> Features:
        return self.inference.scene([work.picture])[0]

    def _smooth(self, work: Work) -> Shot:
        if work.cut:
            work.memory.shot.examinations.cancel()
            work.memory.shot = Shot(self.options, work.memory.place, self.numbers)
        heads, shot = work.heads, work.memory.shot
        xyxy, work.traits = shot.people.update(
            heads.ids.tolist(), heads.xyxy, work.traits, work.frame.time
        )
        work.heads = Heads(xyxy, heads.scores, heads.ids)
        return shot


class Memory:
    """One source's past; a photo has its own. Each stage touches only its own parts."""

    PARTS: ClassVar = {
        "detect": ("cuts", "change", "veil", "tracker"),
        "scene": ("scenery",),
        "attend": ("shot",),
    }

    def __init__(self, analysis: Analysis, place: Place) -> None:
        self.place = place
        self.cuts, self.change, self.veil = CutDetector(), Change(), Veil()
        self.tracker = Tracker(analysis.options.min_head_score)
        self.scenery = Scenery[Features](analysis.options.scene_seconds)
        self.shot = Shot(analysis.options, place, analysis.numbers)

    def saved(self, stage: str) -> bytes:
        return pickle.dumps({part: getattr(self, part) for part in self.PARTS.get(stage, ())})

    def restore(self, saved: Mapping[str, bytes]) -> None:
        for parts in saved.values():
            vars(self).update(pickle.loads(parts))
