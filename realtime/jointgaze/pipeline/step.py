"""What the pipeline hands to its outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from jointgaze.analysis import Work
from jointgaze.messages import Event, FrameMessage


@dataclass(frozen=True)
class Step:
    """A finished frame, or none where a source came or went, with its events in order."""

    frame: FrameMessage | None
    events: Sequence[Event]
    thumbnail: bytes | None = None  # a small annotated JPEG, if an output asked for one
    work: Work | None = None

    @property
    def source(self) -> str:
        return (self.frame or self.events[0]).source


class Sink(Protocol):
    def write(self, step: Step) -> None: ...

    def close(self) -> None: ...
