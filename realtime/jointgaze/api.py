"""The Python interface: push frames to an `Analyzer`, or iterate over `stream`."""

import asyncio
import math
import os
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from jointgaze.analysis import Analysis, Memory, Work
from jointgaze.attention.ledger import Ledger, with_spans
from jointgaze.capture.frame import Frame, check_size
from jointgaze.capture.resolve import resolve_sources
from jointgaze.capture.sources import Source, raise_faults
from jointgaze.capture.space import Space
from jointgaze.config import Options, SourceConfig, StreamOptions
from jointgaze.messages import Result, SourceChange, Span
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
        self._thread = ThreadPoolExecutor(1, "jointgaze-analyzer")
        self._abandoned: list[Future[Result]] = []
        self._memory = self._fresh()
        self._index, self._time = 0, -math.inf

    @property
    def backend(self) -> str:
        return self._analysis.inference.backend

    def process(
        self,
        image: Image,
        time: float | None = None,
        *,
        depth: ArrayLike | None = None,
        intrinsics: ArrayLike | None = None,
        captured_at: float | None = None,
    ) -> Result:
        """Analyse a BGR picture: a video's frame at `time` seconds, or without one, a photo.

        `depth` is aligned with the picture, as uint16 millimetres or float metres; 0 or NaN is a
        hole. `intrinsics` are (fx, fy, cx, cy) in the picture's pixels, or the 3x3 matrix.
        `captured_at`, in Unix time, marks the frame as live: it is copied into the results, and
        the frame does not wait for fresh scene features.
        """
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
        space = Space.of((image.shape[1], image.shape[0]), depth, intrinsics)
        if captured_at is not None:
            image = image.copy()  # another thread may read it after the caller has reused it
        if time is not None:
            if not (math.isfinite(time) and time >= self._time):
                raise ValueError(
                    f"time {time} does not follow {self._time}; finish() starts a new video"
                )
            self._time = float(time)
        seconds = 0.0 if time is None else self._time
        frame = Frame(
            self._source,
            self._index,
            seconds,
            lambda: image,
            captured_at,
            time is None,
            space=space,
        )
        self._index += 1
        work = Work(frame, self._fresh() if frame.still else self._memory)
        for stage in self._analysis.stages.values():
            stage([work])
        return work.result if frame.still else self._ledger.settle(work.result, work.cut)

    async def process_async(self, image: Image, time: float | None = None, **more: Any) -> Result:
        """`process` on another thread. Calls are served in the order in which they start.

        The events of a call that is cancelled midway come with the next result, or `finish`.
        """
        future = self._thread.submit(self.process, image, time, **more)
        try:
            result = await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            self._abandoned.append(future)
            raise
        return with_spans(result, [*self._missed(), *result.spans])

    def finish(self) -> list[Span]:
        """End the video, and return the ends of its episodes and cues. Another may follow."""
        self._thread.shutdown()
        self._thread = ThreadPoolExecutor(1, "jointgaze-analyzer")  # which starts when it is used
        self._memory.shot.examinations.cancel()
        self._memory = self._fresh()
        self._index, self._time = 0, -math.inf
        return [*self._missed(), *self._ledger.end(self._source, "finished")]

    def _missed(self) -> list[Span]:
        done = [future for future in self._abandoned if future.done()]
        self._abandoned = [future for future in self._abandoned if future not in done]
        results = [f.result() for f in done if not f.cancelled() and not f.exception()]
        return [span for result in results for span in result.spans]

    def _fresh(self) -> Memory:
        return Memory(self._analysis, self._analysis.options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.finish()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.to_thread(self.finish)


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
            ends = [event for event in step.events if not isinstance(event, SourceChange)]
            if step.work:
                held, last = last, step.work.result
                # A file is held one frame back, since only the next step shows which was last.
                if result := last if source.live else held:
                    yield result
            elif last and ends and source.live:
                empty = replace(last, people=[], groups=[], peak=None, heatmap=last.heatmap * 0)
                yield with_spans(empty, ends)
            elif last and ends:
                last = with_spans(last, [*last.spans, *ends])
        if last and not source.live:
            yield last
    raise_faults([source])
