"""Keeps a live source from falling behind."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace

from jointgaze.capture.frame import Frame
from jointgaze.capture.sources import Captured


def newest(
    captured: Iterator[Captured], stop: threading.Event, on_drop: Callable[[Frame], None]
) -> Iterator[Captured]:
    """Read on a thread of its own, and give only the newest frame, but every notice."""
    waiting: deque[Captured | Exception | None] = deque()
    changed = threading.Condition()

    def put(item: Captured | Exception | None) -> None:
        with changed:
            if isinstance(item, Frame) and waiting and isinstance(stale := waiting[-1], Frame):
                waiting.pop()
                on_drop(stale)
                item = replace(item, restart=item.restart or stale.restart)
            waiting.append(item)
            changed.notify()

    def read() -> None:
        try:
            for item in captured:
                if stop.is_set():
                    break
                put(item)
        except Exception as error:
            put(error)
        put(None)

    # A daemon, since a silent camera can hold it inside FFmpeg until the timeout.
    threading.Thread(target=read, name="jointgaze-camera", daemon=True).start()
    while not stop.is_set():
        with changed:
            if not changed.wait_for(lambda: waiting, timeout=0.1):
                continue
            item = waiting.popleft()
        if item is None:
            return
        if isinstance(item, Exception):
            raise item
        yield item
