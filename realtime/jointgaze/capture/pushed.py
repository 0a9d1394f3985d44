"""A source whose frames another thread hands in."""

import queue
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from jointgaze.capture.frame import Frame
from jointgaze.capture.sources import Captured, Source


@dataclass(kw_only=True, eq=False)
class Pushed(Source):
    _items: queue.SimpleQueue[Captured] = field(default_factory=queue.SimpleQueue)
    _last: Frame | None = None
    _heard: float = 0.0
    _connected: bool = False

    @property
    def live(self) -> bool:
        return True

    def capture(self, stop: threading.Event) -> Iterator[Captured]:
        while not stop.is_set():
            with suppress(queue.Empty):
                yield self._items.get(timeout=0.1)

    def push(self, frame: Frame, skipped: int = 0) -> None:
        """Its index and time are set here. They follow `captured_at`, while that clock rises."""
        last, now = self._last, time.monotonic()
        if last:
            step = (frame.captured_at or 0) - (last.captured_at or 0)
            step = step if step > 0 and self._connected else now - self._heard
            seconds = round(last.time + max(step, 1e-3), 6)
            index = last.index + 1 + skipped
            frame = replace(frame, index=index, time=seconds, restart=not self._connected)
        if not self._connected:
            self._items.put(self._online())
        self._last, self._heard, self._connected = frame, now, True
        self._items.put(frame)

    def disconnect(self, reason: str) -> None:
        self._connected = False
        self._items.put(self._offline(reason))
