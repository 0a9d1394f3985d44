"""Keeps live sources from falling behind."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from jointgaze.capture.frame import Frame
from jointgaze.capture.sources import Captured


def newest(
    sources: Sequence[Iterator[Captured]],
    most: int,
    stop: threading.Event,
    on_drop: Callable[[Frame], None],
) -> Iterator[list[Captured]]:
    """Read each source on a thread of its own, and give what is waiting, `most` items at a time.

    Of each source, only the newest frame waits, but every notice. Sources take turns.
    """
    waiting: list[Captured] = []
    endings: list[Exception | None] = []
    changed = threading.Condition()

    def put(item: Captured) -> None:
        last = max((i for i, old in enumerate(waiting) if old.source == item.source), default=None)
        if (
            isinstance(item, Frame)
            and last is not None
            and isinstance(stale := waiting[last], Frame)
        ):
            on_drop(stale)
            waiting[last] = replace(item, restart=item.restart or stale.restart)
        else:
            waiting.append(item)

    def read(captured: Iterator[Captured]) -> None:
        ending = None
        try:
            for item in captured:
                if stop.is_set():
                    break
                with changed:
                    put(item)
                    changed.notify()
        except Exception as error:
            ending = error
        with changed:
            endings.append(ending)
            changed.notify()

    for captured in sources:
        # A daemon, since a silent camera can hold it inside FFmpeg until the timeout.
        threading.Thread(target=read, args=[captured], name="jointgaze-camera", daemon=True).start()
    while not stop.is_set():
        with changed:
            changed.wait_for(lambda: waiting or len(endings) == len(sources), timeout=0.1)
            for error in filter(None, endings):
                raise error
            if not waiting and len(endings) == len(sources):
                return
            batch, waiting[:most] = waiting[:most], []
        if batch:
            yield batch
