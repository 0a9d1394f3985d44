"""Keeps live sources from falling behind, and notices one that falls silent."""

import atexit
import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from weakref import WeakKeyDictionary

from jointgaze.capture.frame import Frame
from jointgaze.capture.sources import Captured
from jointgaze.messages import FINISHED, SourceChange

log = logging.getLogger(__name__)

SILENCE_SECONDS = 4.2  # just past the sources' own timeouts, which can name the cause
EXIT_SECONDS = 10.0

_readers: WeakKeyDictionary[threading.Thread, threading.Event] = WeakKeyDictionary()


class _Waiting:
    """Of each source, only the newest frame, but every change of state."""

    def __init__(self, names: list[str], on_drop: Callable[[Frame], None]) -> None:
        self.items: list[Captured] = []
        self._on_drop = on_drop
        self._states: dict[str, str] = {}
        self._heard = dict.fromkeys(names, time.monotonic())

    def put(self, item: Captured) -> None:
        name = item.source
        self._heard[name] = time.monotonic()
        if isinstance(item, SourceChange):
            if self._states.get(name) != item.state:
                self._log(item)
                self._states[name] = item.state
                self.items.append(item)
            return
        if self._states.get(name) == "offline":
            self.put(SourceChange(0, name, "online"))
            item = replace(item, restart=True)
        last = max((i for i, old in enumerate(self.items) if old.source == name), default=None)
        if last is not None and isinstance(stale := self.items[last], Frame):
            self._on_drop(stale)
            self.items[last] = replace(item, restart=item.restart or stale.restart)
        else:
            self.items.append(item)

    def watch(self) -> None:
        """This does not depend on FFmpeg, which can wait longer than it is told to."""
        for name, heard in self._heard.items():
            if time.monotonic() - heard > SILENCE_SECONDS:
                self.put(SourceChange(0, name, "offline", f"no frame for {SILENCE_SECONDS:.0f} s"))

    def _log(self, change: SourceChange) -> None:
        if change.reason not in (None, FINISHED):
            log.warning("%s is offline: %s", change.source, change.reason)
        elif change.state == "online" and change.source in self._states:
            log.info("%s is online", change.source)


def newest(
    sources: Mapping[str, Iterator[Captured]],
    most: int,
    stop: threading.Event,
    on_drop: Callable[[Frame], None],
) -> Iterator[list[Captured]]:
    """Read each source on a thread of its own, and give what is waiting, `most` items at a time.

    Sources take turns.
    """
    waiting = _Waiting([*sources], on_drop)
    endings: list[Exception | None] = []
    changed = threading.Condition()

    def read(captured: Iterator[Captured]) -> None:
        ending = None
        try:
            for item in captured:
                if stop.is_set():
                    break
                with changed:
                    waiting.put(item)
                    changed.notify()
        except Exception as error:
            ending = error
        with changed:
            endings.append(ending)
            changed.notify()

    for captured in sources.values():
        # A daemon, since a silent camera can hold it inside FFmpeg until the timeout.
        thread = threading.Thread(
            target=read, args=[captured], name="jointgaze-camera", daemon=True
        )
        _readers[thread] = stop
        thread.start()
    while not stop.is_set():
        with changed:
            changed.wait_for(lambda: waiting.items or len(endings) == len(sources), timeout=0.1)
            for error in filter(None, endings):
                raise error
            waiting.watch()
            if not waiting.items and len(endings) == len(sources):
                return
            batch, waiting.items[:most] = waiting.items[:most], []
        if batch:
            yield batch


@atexit.register
def _wait_for_readers() -> None:
    """A thread that is inside FFmpeg while Python shuts down can crash the process."""
    for stop in [*_readers.values()]:
        stop.set()
    for thread in [*_readers]:
        thread.join(EXIT_SECONDS)
