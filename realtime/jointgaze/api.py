"""The Python interface: push frames to an `Analyzer`, or iterate over `stream`."""

import math
import os
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from typing import Any, Self

import numpy as np

from jointgaze.analysis import Analysis, Memory, Work
from jointgaze.attention.ledger import Ledger
from jointgaze.capture.frame import Frame, check_size
from jointgaze.capture.resolve import resolve_sources
from jointgaze.capture.sources import Source, raise_faults
from jointgaze.config import Options, SourceConfig, StreamOptions
from jointgaze.messages import Episode, Result
from jointgaze.pipeline.flow import Flow
from jointgaze.pipeline.metrics import Metrics
from jointgaze_engines.pictures import Image


class Analyzer:
    """Analyses the frames of one video, or unrelated photos, on the caller's thread.

    Keyword options are those of docs/configuration.md. `source` names the frames in results.
    """

    def __init__(self, *, source: str = "camera0", **options: Any) -> None:
        self._analysis = Analysis(Options.parse(options), threaded=False)
        self._source = source
        self._ledger = Ledger()
        self._memory = Memory(self._analysis)
        self._index, self._time = 0, -math.inf

    @property
    def backend(self) -> str:
        return self._analysis.inference.backend

    def process(self, image: Image, time: float | None = None) -> Result:
        """Analyse a BGR picture: a video's frame at `time` seconds, or without one, a photo."""
        if not (
            isinstance(image, np.ndarray)
            and image.dtype == np.uint8
            and image.shape[2:] == (3,)
            and image.size
        ):
            found = (
                f"{image.dtype} {image.shape}"
                if isinstance(image, np.ndarray)
                else type(image).__name__
            )
            raise ValueError(f"expected a uint8 array of shape (height, width, 3), got {found}")
        check_size("the picture", image.shape[1], image.shape[0])
        if time is not None:
            if not (math.isfinite(time) and time >= self._time):
                raise ValueError(
                    f"time {time} does not follow {self._time}; finish() starts a new video"
                )
            self._time = float(time)
        seconds = 0.0 if time is None else self._time
        frame = Frame(self._source, self._index, seconds, lambda: image, still=time is None)
        self._index += 1
        work = Work(frame, Memory(self._analysis) if frame.still else self._memory)
        for stage in self._analysis.stages.values():
            stage([work])
        return work.result if frame.still else self._ledger.record(work.result, work.cut)

    def finish(self) -> list[Episode]:
        """End the video, and return the ends of its open episodes. Another video may follow."""
        self._memory = Memory(self._analysis)
        self._index, self._time = 0, -math.inf
        return self._ledger.end(self._source, "finished")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.finish()


def stream(source: str | int | os.PathLike[str], **options: Any) -> Generator[Result, None, None]:
    """Analyse anything that `jointgaze run` takes, on the threaded pipeline: a result per frame.

    The ends of episodes that outlast a file come with its last frame. When a live source goes
    offline, they come in one more result, which has nobody in it.
    """
    parsed = StreamOptions.parse(options)
    url = str(source) if isinstance(source, int) else os.fspath(source)
    (resolved,) = resolve_sources([SourceConfig(url=url)], parsed)
    return _results(resolved, Flow([resolved], Analysis(parsed), Metrics()))


def _results(source: Source, flow: Flow) -> Generator[Result, None, None]:
    with closing(flow.run({})) as steps:
        last: Result | None = None
        for step in steps:
            ends = [event for event in step.events if isinstance(event, Episode)]
            if step.work:
                held, last = last, step.work.result
                # A file is held one frame back, since only the next step shows which was last.
                if result := last if source.live else held:
                    yield result
            elif last and ends and source.live:
                yield replace(
                    last, people=[], groups=[], peak=None, events=ends, heatmap=last.heatmap * 0
                )
            elif last and ends:
                last = replace(last, events=last.events + ends)
        if last and not source.live:
            yield last
    raise_faults([source])
