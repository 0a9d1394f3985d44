"""Sources in, numbered messages out: the pipeline that the CLI and `stream` share."""

import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

from jointgaze.analysis import Analysis, Memory, Stage, Work
from jointgaze.attention.ledger import Ledger
from jointgaze.capture.frame import Frame
from jointgaze.capture.newest import newest
from jointgaze.capture.sources import FINISHED, Captured, Source
from jointgaze.messages import Event, SourceChange
from jointgaze.pipeline.metrics import Metrics
from jointgaze.pipeline.runner import Runner

# A file runs ahead, so that the other stages stay busy while the scene network takes its turn.
FILE_IN_FLIGHT = 12  # frames
LIVE_IN_FLIGHT = 2  # batches

Item = Work | SourceChange


@dataclass(frozen=True)
class Step:
    """A finished frame, or none where a source came or went, with its events in order."""

    work: Work | None
    events: Sequence[Event]


class Flow:
    def __init__(self, sources: Sequence[Source], analysis: Analysis, metrics: Metrics) -> None:
        self._sources, self._analysis, self._metrics = sources, analysis, metrics
        self._memories = defaultdict[str, Memory](lambda: Memory(analysis))
        self._ledger = Ledger()
        self._online: dict[str, None] = {}
        self.stop = threading.Event()

    def run(self, extra_stages: Mapping[str, Stage]) -> Generator[Step, None, None]:
        """Call `finish` afterwards, however this ends."""
        most = self._analysis.inference.batch
        live = [s.capture(self.stop) for s in self._sources if s.live]
        endless = [[s] for s in self._sources if s.endless and not s.live]
        # Files take turns, in fixed batches, so that every run gives the same numbers.
        queued = [s for s in self._sources if not s.live and not s.endless]
        feeds = [
            (map(self._items, newest(live, most, self.stop, self._count_drop)), LIVE_IN_FLIGHT),
            *(
                (self._batches(files, most), max(4, FILE_IN_FLIGHT // most))
                for files in [*endless, queued]
            ),
        ]
        stages = {**self._analysis.stages, **extra_stages}
        timed = {name: self._timed(name, stage) for name, stage in stages.items()}
        with closing(Runner(feeds, timed, self.stop).run()) as batches:
            for item in itertools.chain.from_iterable(batches):
                yield (
                    self._record(item) if isinstance(item, Work) else Step(None, self._change(item))
                )

    def finish(self) -> list[Event]:
        """End whatever a stop or a failure left open."""
        changes = [SourceChange(0, name, "offline", FINISHED) for name in self._online]
        return [event for change in changes for event in self._change(change)]

    def _batches(self, files: Sequence[Source], most: int) -> Iterator[list[Item]]:
        for source in files:
            captured = source.capture(self.stop)
            while batch := list(itertools.islice(captured, most)):
                yield self._items(batch)

    def _items(self, batch: Sequence[Captured]) -> list[Item]:
        return [self._work(item) if isinstance(item, Frame) else item for item in batch]

    def _work(self, frame: Frame) -> Work:
        frame.image  # noqa: B018  # converted here, where the thread has time to spare
        return Work(frame, Memory(self._analysis) if frame.still else self._memories[frame.source])

    def _count_drop(self, frame: Frame) -> None:
        self._metrics.dropped.labels(frame.source).inc()

    def _timed(self, name: str, stage: Stage) -> Callable[[list[Item]], None]:
        summary = self._metrics.stage_seconds.labels(name)

        def timed(batch: list[Item]) -> None:
            if works := [item for item in batch if isinstance(item, Work)]:
                began = time.perf_counter()
                stage(works)
                each = (time.perf_counter() - began) / len(works)
                for _ in works:
                    summary.observe(each)

        return timed

    def _record(self, work: Work) -> Step:
        result = work.result = self._ledger.record(work.result, work.cut)
        metrics = self._metrics
        metrics.frames.labels(result.source).inc()
        metrics.episodes.labels(result.source).inc(sum(e.phase == "start" for e in result.events))
        if result.captured_at is not None:
            metrics.delay_seconds.labels(result.source).observe(time.time() - result.captured_at)
        return Step(work, result.events)

    def _change(self, change: SourceChange) -> list[Event]:
        self._metrics.online.labels(change.source).set(change.state == "online")
        if change.state == "online":
            self._online[change.source] = None
            return [self._ledger.number(change)]
        self._online.pop(change.source, None)
        ends = self._ledger.end(
            change.source, "finished" if change.reason == FINISHED else "source_lost"
        )
        return [*ends, self._ledger.number(change)]
