"""Runs feeds and stages on threads joined by bounded queues."""

import queue
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")

POLL_SECONDS = 0.05
JOIN_SECONDS = 1.0


class Runner(Generic[T]):
    """Passes each feed's items through every stage, in order.

    A feed is asked for its next item only while fewer than `in_flight` of its items are in the
    pipeline. That bounds every queue, and lets a live feed give its newest frame.
    """

    def __init__(
        self,
        feeds: Sequence[tuple[Iterator[T], int]],
        stages: Mapping[str, Callable[[T], None]],
        stop: threading.Event,
    ) -> None:
        self._feeds, self._stages, self._stop = feeds, stages, stop
        capacity = sum(in_flight + 1 for _, in_flight in feeds)  # and each feed's end
        self._queues: list[queue.Queue[tuple[T, threading.Semaphore] | None]] = [
            queue.Queue(capacity) for _ in range(len(stages) + 1)
        ]
        self._errors: list[BaseException] = []

    def run(self) -> Generator[T, None, None]:
        """Yield finished items until the feeds end or `stop` is set; raise any thread's error."""
        feeders = [self._start("capture", self._feed, *feed) for feed in self._feeds]
        workers = [
            self._start(name, self._work, stage, number)
            for number, (name, stage) in enumerate(self._stages.items())
        ]
        try:
            for entry in self._entries(len(self._stages)):
                if entry is not None:
                    yield entry[0]
                    entry[1].release()
        finally:
            self._stop.set()
            deadline = time.monotonic() + JOIN_SECONDS
            for thread in workers + feeders:
                thread.join(max(0.0, deadline - time.monotonic()))
        if self._errors:
            raise self._errors[0]

    def _start(
        self, name: str, target: Callable[..., None], *arguments: object
    ) -> threading.Thread:
        def guarded() -> None:
            try:
                target(*arguments)
            except BaseException as error:
                self._errors.append(error)
                self._stop.set()

        thread = threading.Thread(target=guarded, name=f"jointgaze-{name}", daemon=True)
        thread.start()
        return thread

    def _feed(self, items: Iterator[T], in_flight: int) -> None:
        places = threading.Semaphore(in_flight)
        try:
            while not self._stop.is_set():
                if places.acquire(timeout=POLL_SECONDS):
                    self._queues[0].put((next(items), places))
        except StopIteration:
            self._queues[0].put(None)

    def _work(self, stage: Callable[[T], None], number: int) -> None:
        for entry in self._entries(number):
            if entry is not None:
                stage(entry[0])
            self._queues[number + 1].put(entry)

    def _entries(self, number: int) -> Iterator[tuple[T, threading.Semaphore] | None]:
        """A queue's entries, up to the last feed's closing None."""
        feeding = len(self._feeds)
        while feeding and not self._stop.is_set():
            try:
                entry = self._queues[number].get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            feeding -= entry is None
            yield entry
