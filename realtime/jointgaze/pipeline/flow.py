"""Sources in, numbered messages out: the pipeline that the CLI and `stream` share."""

import itertools
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

from jointgaze.analysis import STAGES, Analysis, Shared, Work
from jointgaze.attention.ledger import Ledger
from jointgaze.capture.frame import Frame
from jointgaze.capture.newest import newest
from jointgaze.capture.sources import FINISHED, Source
from jointgaze.messages import Event, SourceChange
from jointgaze.pipeline.metrics import Metrics
from jointgaze.pipeline.runner import Runner

# A file runs ahead, so that the other stages stay busy while the scene network takes its turn.
FILE_IN_FLIGHT = 12
LIVE_IN_FLIGHT = 2

Item = Work | SourceChange
Stage = Callable[[Work], None]


@dataclass(frozen=True)
class Step:
    """A finished frame, or none where a source came or went, with its events in order."""

    work: Work | None
    events: Sequence[Event]


class Flow:
    def __init__(self, sources: Sequence[Source], shared: Shared, metrics: Metrics) -> None:
        self._sources, self._shared, self._metrics = sources, shared, metrics
        self._ledger = Ledger()
        self._online: dict[str, None] = {}
        self.stop = threading.Event()

    def run(self, extra_stages: Mapping[str, Stage]) -> Generator[Step, None, None]:
        """Call `finish` afterwards, however this ends."""
        # Files take turns, so that their events are numbered alike in every run.
        queued = [s for s in self._sources if not s.live and not s.endless]
        feeds: list[tuple[Iterator[Item], int]] = [
            (self._items(s), LIVE_IN_FLIGHT if s.live else FILE_IN_FLIGHT)
            for s in self._sources
            if s not in queued
        ]
        feeds.append((itertools.chain.from_iterable(map(self._items, queued)), FILE_IN_FLIGHT))
        stages = {
            name: self._timed(name, stage) for name, stage in {**STAGES, **extra_stages}.items()
        }
        with closing(Runner(feeds, stages, self.stop).run()) as items:
            for item in items:
                yield (
                    self._record(item) if isinstance(item, Work) else Step(None, self._change(item))
                )

    def finish(self) -> list[Event]:
        """End whatever a stop or a failure left open."""
        changes = [SourceChange(0, name, "offline", FINISHED) for name in self._online]
        return [event for change in changes for event in self._change(change)]

    def _items(self, source: Source) -> Iterator[Item]:
        analysis, captured = Analysis(self._shared), source.capture(self.stop)
        if source.live:
            dropped = self._metrics.dropped.labels(source.name)
            captured = newest(captured, self.stop, lambda _: dropped.inc())
        return (Work(item, analysis) if isinstance(item, Frame) else item for item in captured)

    def _timed(self, name: str, stage: Stage) -> Callable[[Item], None]:
        summary = self._metrics.stage_seconds.labels(name)

        def timed(item: Item) -> None:
            if isinstance(item, Work):
                with summary.time():
                    stage(item)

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
