"""The kinds of source. Each gives its frames, between notices that it came online and went."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from jointgaze.capture.frame import Frame
from jointgaze.capture.photos import read_photo
from jointgaze.capture.video import ASSUMED_RATE, Address, Video
from jointgaze.errors import JointgazeError
from jointgaze.messages import SourceChange

log = logging.getLogger(__name__)

FINISHED = "finished"
RETRY_SECONDS = (0.5, 8.0)  # the first wait before reconnecting, and the longest

Captured = Frame | SourceChange


@dataclass(kw_only=True, eq=False)
class Source(ABC):
    name: str = ""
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
    realtime: bool
    loop: bool

    @property
    def live(self) -> bool:
        return self.realtime

    @property
    def endless(self) -> bool:
        return self.loop

    def capture(self, stop: threading.Event) -> Iterator[Captured]:
        yield self._online()
        began = time.monotonic()
        try:
            for frame in self._frames():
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
            with closing(Video(self.address)) as video:
                for frame in video.frames(self.name):
                    frame = _continued(frame, index, offset)
                    yield frame
            if not self.loop:
                return
            index, offset = frame.index + 1, frame.time + video.step_seconds


@dataclass(kw_only=True, eq=False)
class Camera(Source):
    """A device or a network stream, which is reopened whenever it fails."""

    address: Address

    @property
    def live(self) -> bool:
        return True

    def capture(self, stop: threading.Event) -> Iterator[Captured]:
        last: Frame | None = None
        last_seen, wait, reported = 0.0, RETRY_SECONDS[0], False
        while not stop.is_set():
            try:
                with closing(Video(self.address)) as video:
                    for frame in video.frames(self.name):
                        if frame.index == 0:
                            index = last.index + 1 if last else 0
                            offset = last.time + time.monotonic() - last_seen if last else 0.0
                            wait, reported = RETRY_SECONDS[0], False
                            yield self._online()
                        last = replace(_continued(frame, index, offset), captured_at=time.time())
                        last_seen = time.monotonic()
                        yield last
                cause = f"{self.address.label} ended its stream"
            except JointgazeError as error:
                cause = str(error)
            if not reported:
                log.warning("%s is offline, and will be retried: %s", self.name, cause)
                reported = True
                yield self._offline(cause)
            stop.wait(wait)
            wait = min(2 * wait, RETRY_SECONDS[1])


def raise_faults(sources: Sequence[Source]) -> None:
    """A damaged file does not stop the others, but the run must not pass for complete."""
    faults = [fault for source in sources for fault in source.faults]
    for fault in faults[:-1]:
        log.error("%s", fault)
    if faults:
        raise JointgazeError(faults[-1])


def _continued(frame: Frame, index: int, offset: float) -> Frame:
    """Keep indexes and times rising when a video starts again."""
    restart = frame.index == 0 and index > 0
    seconds = round(offset + frame.time, 6)
    return replace(frame, index=index + frame.index, time=seconds, restart=restart)
