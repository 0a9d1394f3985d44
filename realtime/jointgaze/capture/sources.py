"""The kinds of source. Each gives its frames, between notices that it came online and went."""

import logging
import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from jointgaze.capture.container import ASSUMED_RATE, Address
from jointgaze.capture.frame import Frame
from jointgaze.capture.photos import read_photo
from jointgaze.capture.srt import received
from jointgaze.capture.video import Video
from jointgaze.config import Place
from jointgaze.errors import JointgazeError
from jointgaze.messages import FINISHED, SourceChange

log = logging.getLogger(__name__)

RETRY_SECONDS = (0.5, 8.0)  # the first wait before reconnecting, and the longest

Captured = Frame | SourceChange


@dataclass(kw_only=True, eq=False)
class Source(ABC):
    name: str = ""
    place: Place = field(default_factory=Place)
    files: Sequence[Path] = ()  # what it reads on this machine, which no output may replace
    frame_count: int | None = None
    step_seconds: float = 1 / ASSUMED_RATE  # between frames, as the source states it
    faults: list[str] = field(default_factory=list)  # why parts of it could not be analysed

    @property
    def live(self) -> bool:
        """Whether frames come at their own pace, so that old ones must be dropped."""
        return False

    @property
    def endless(self) -> bool:
        return self.live

    @abstractmethod
    def capture(self, stop: threading.Event) -> Iterator[Captured]: ...

    def _online(self) -> SourceChange:
        return SourceChange(0, self.name, "online")

    def _offline(self, reason: str) -> SourceChange:
        return SourceChange(0, self.name, "offline", reason)


@dataclass(kw_only=True, eq=False)
class Photos(Source):
    def capture(self, stop: threading.Event) -> Iterator[Captured]:
        for index, path in enumerate(self.files):
            try:
                image = read_photo(path)
            except JointgazeError as error:
                self.faults.append(str(error))
                continue
            yield Frame(
                self.name, index, 0.0, partial(np.asarray, image), still=True, name=path.name
            )


@dataclass(kw_only=True, eq=False)
class Recording(Source):
    """A video with an end, on disk or at a URL."""

    address: Address
    realtime: bool = False
    loop: bool = False
    start: float = 0.0
    end: float = math.inf

    @property
    def live(self) -> bool:
        return self.realtime

    @property
    def endless(self) -> bool:
        return self.loop

    def capture(self, stop: threading.Event) -> Iterator[Captured]:
        yield self._online()
        began = time.monotonic() - self.start
        try:
            for frame in self._frames():
                if frame.damaged_since is not None:
                    stretch = f"from {frame.damaged_since:.2f} s to {frame.time:.2f} s"
                    log.warning("%s is damaged %s, which is skipped", self.address.label, stretch)
                    yield from (self._offline(f"damaged {stretch}"), self._online())
                    frame = replace(frame, restart=True)
                if self.realtime:
                    if stop.wait(began + frame.time - time.monotonic()):
                        return
                    frame = replace(frame, captured_at=time.time())
                yield frame
        except JointgazeError as error:
            self.faults.append(str(error))
        yield self._offline(self.faults[0] if self.faults else FINISHED)

    def _frames(self) -> Iterator[Frame]:
        index, offset = 0, 0.0
        while True:
            first = None
            with closing(Video(self.address)) as video:
                for frame in video.frames(self.name, self.start, self.end):
                    last = _continued(frame, index, offset, restart=not first and index > 0)
                    first = first or frame
                    yield last
            if not (self.loop and first):
                return
            index = last.index + 1 - first.index
            offset = last.time + video.step_seconds - first.time


@dataclass(kw_only=True, eq=False)
class Camera(Source):
    """A device or a network stream, which is reopened whenever it fails."""

    address: Address
    refusal: str | None = None  # why a first try has failed already

    @property
    def live(self) -> bool:
        return True

    def capture(self, stop: threading.Event) -> Iterator[Captured]:
        last: Frame | None = None
        heard, wait, cause = 0.0, RETRY_SECONDS[0], self.refusal
        while not stop.is_set():
            if cause:
                yield self._offline(cause)
                stop.wait(wait)
                wait = min(2 * wait, RETRY_SECONDS[1])
            try:
                for frame in self._frames(stop):
                    if frame.index == 0:
                        index = last.index + 1 if last else 0
                        offset = last.time + time.monotonic() - heard if last else 0.0
                    elif frame.resized:
                        yield self._offline(f"{self.address.label} changed its resolution")
                    if fresh := frame.index == 0 or frame.resized:
                        yield self._online()
                    last = _continued(frame, index, offset, restart=fresh and last is not None)
                    heard, wait = time.monotonic(), RETRY_SECONDS[0]
                    yield last
                cause = f"{self.address.label} ended its stream"
            except JointgazeError as error:
                cause = str(error)

    def _frames(self, stop: threading.Event) -> Iterator[Frame]:
        """One connection's frames, as they come or fall due."""
        with received(self.address) as address, closing(Video(address)) as video:
            began, seconds = None, -math.inf
            for frame in video.frames(self.name):
                began = began or time.monotonic()
                if stop.wait(began + frame.time - time.monotonic() if video.bursty else 0):
                    return
                seconds = (
                    frame.time if video.timed else max(time.monotonic() - began, seconds + 1e-3)
                )
                yield replace(frame, time=seconds, captured_at=time.time())


def raise_faults(sources: Sequence[Source]) -> None:
    """A damaged file does not stop the others, but the run must not pass for complete."""
    faults = [fault for source in sources for fault in source.faults]
    for fault in faults[:-1]:
        log.error("%s", fault)
    if faults:
        raise JointgazeError(faults[-1])


def _continued(frame: Frame, index: int, offset: float, restart: bool) -> Frame:
    """Keep indexes and times rising when a video starts again."""
    seconds = round(offset + frame.time, 6)
    return replace(frame, index=index + frame.index, time=seconds, restart=restart)
