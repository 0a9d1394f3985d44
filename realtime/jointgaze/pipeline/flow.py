"""Sources in, numbered messages out: the pipeline that the CLI and `stream` share."""

import itertools
import math
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing

from jointgaze.analysis import Analysis, Memory, Stage, Work
from jointgaze.attention.ledger import Ledger
from jointgaze.capture.frame import Frame
from jointgaze.capture.newest import newest
from jointgaze.capture.sources import Captured, Source
from jointgaze.messages import SourceChange
from jointgaze.pipeline.metrics import Metrics
from jointgaze.pipeline.runner import Runner
from jointgaze.pipeline.step import Step

# A file runs ahead, so that the other stages stay busy while the scene network takes its turn.
FILE_IN_FLIGHT = 12  # frames
LIVE_IN_FLIGHT = 2  # batches

Item = Work | SourceChange


class Flow:
    def __init__(self, sources: Sequence[Source], analysis: Analysis, metrics: Metrics) -> None:
        self._sources, self._analysis, self._metrics = sources, analysis, metrics
        self.memories = {source.name: Memory(analysis, source.place) for source in sources}
        self.ledger = Ledger()
        self.checkpoint_frames = math.inf  # how often a file's frame carries its stages' memories
        self.stop = threading.Event()

    def run(self, extra_stages: Mapping[str, Stage]) -> Generator[Step, None, None]:
        """Call `finish` afterwards, however this ends."""
        most = self._analysis.inference.batch
        live = {s.name: s.capture(self.stop) for s in self._sources if s.live}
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
                step = self._step(item)
                if step.frame or step.events:
                    self._metrics.observe(step)
                    yield step

    def finish(self) -> list[Step]:
        """End whatever a stop or a failure left open."""
        return [Step(None, events) for events in self.ledger.close()]

    def restore(self, source: str, memories: Mapping[str, bytes]) -> None:
        """Go on from the `memories` of a `Work`."""
        self.memories[source].restore(memories)
        self._analysis.numbers = self.memories[source].shot.numbers

    def _batches(self, files: Sequence[Source], most: int) -> Iterator[list[Item]]:
        for source in files:
            captured, since = source.capture(self.stop), 0
            while items := self._items(list(itertools.islice(captured, most))):
                since += len(items)
                if since >= self.checkpoint_frames and isinstance(items[-1], Work):
                    items[-1].memories, since = {}, 0
                yield items

    def _items(self, batch: Sequence[Captured]) -> list[Item]:
        return [self._work(item) if isinstance(item, Frame) else item for item in batch]

    def _work(self, frame: Frame) -> Work:
        frame.image  # noqa: B018  # converted here, where the thread has time to spare
        memory = self.memories[frame.source]
        return Work(frame, Memory(self._analysis, memory.place) if frame.still else memory)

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
                if (last := works[-1]).memories is not None:
                    last.memories[name] = last.memory.saved(name)

        return timed

    def _step(self, item: Item) -> Step:
        if isinstance(item, SourceChange):
            return Step(None, self.ledger.change(item))
        result = item.result = self.ledger.settle(item.result, item.cut)
        return Step(result, result.spans, item.thumbnail, item)
