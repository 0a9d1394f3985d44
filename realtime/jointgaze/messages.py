"""What jointgaze reports, as Python types and as the JSON of docs/protocol.md.

Coordinates run from 0 to 1 over the upright picture, from its top left corner.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from jointgaze_engines.pictures import Floats, Image

PROTOCOL = 1
FINISHED = "finished"
HISTORY = 10_000  # events that are kept for clients that resume

Point = tuple[float, float]
Box = tuple[float, float, float, float]  # x1, y1, x2, y2
Vector = tuple[float, float, float]  # right, down, away from the camera
Phase = Literal["start", "update", "end"]
Reason = Literal["dispersed", "cut", "source_lost", "finished"]
State = Literal["online", "offline"]
CueKind = Literal["mutual_gaze", "camera", "follow", "dwell"]


@dataclass(frozen=True)
class Person:
    id: int
    head: Box
    score: float
    direction: Vector  # of unit length
    point: Point  # the best guess inside the picture, whatever the state
    state: str  # inside, outside, camera or unknown
    action: str


@dataclass(frozen=True)
class Group:
    """Two or more people who look at the same thing."""

    point: Point
    members: tuple[int, ...]
    confidence: float
    target: str | None  # None when unsure
    caption: str
    episode: int | None = None  # its id; None in a photo
    zone: str | None = None
    point_3d: Vector | None = None  # in metres, where the depth is known
    box: Box | None = None  # of the target, where it was segmented
    mask: tuple[Point, ...] | None = None  # its outline


@dataclass(frozen=True)
class FrameMessage:
    """The `frame` message: everything found in one frame or photo."""

    type: Literal["frame"] = field(default="frame", kw_only=True, repr=False)
    source: str
    index: int
    time: float
    captured_at: float | None
    name: str | None
    width: int
    height: int
    people: list[Person]
    groups: list[Group]
    peak: Point | None
    camera_frame: str | None = field(default=None, kw_only=True)  # of `point_3d`


@dataclass(frozen=True)
class Episode:
    """The start, a change or the end of a group's life."""

    type: Literal["episode"] = field(default="episode", kw_only=True, repr=False)
    phase: Phase
    seq: int
    id: int
    source: str
    time: float
    captured_at: float | None
    started: float
    point: Point
    members: tuple[int, ...]
    initiator: int | None  # the member who looked first; None if that cannot be told
    confidence: float
    target: str | None
    caption: str
    reason: Reason | None = None
    zone: str | None = None
    point_3d: Vector | None = None
    box: Box | None = None
    mask: tuple[Point, ...] | None = None


@dataclass(frozen=True)
class Cue:
    """The start, a change or the end of a social signal, or of a long look at a zone."""

    type: Literal["cue"] = field(default="cue", kw_only=True, repr=False)
    phase: Phase
    seq: int
    id: int
    source: str
    time: float
    captured_at: float | None
    started: float
    kind: CueKind
    members: tuple[int, ...]
    zone: str | None = None  # of a dwell
    episode: int | None = None  # of a follow
    delays: tuple[float, ...] | None = None  # of a follow: each member's, after the first
    reason: Reason | None = None


@dataclass(frozen=True)
class SourceChange:
    """A source has begun or ceased to give frames."""

    type: Literal["source"] = field(default="source", kw_only=True, repr=False)
    seq: int
    source: str
    state: State
    reason: str | None = None  # why it is offline: "finished", or what went wrong


@dataclass(frozen=True)
class Zone:
    name: str
    polygon: list[Point]
    dwell_seconds: float | None


@dataclass(frozen=True)
class SourceState:
    name: str
    state: State
    reason: str | None
    zones: list[Zone]
    ignore: list[list[Point]]


@dataclass(frozen=True)
class Hello:
    """The first message on /events."""

    type: Literal["hello"] = field(default="hello", kw_only=True, repr=False)
    protocol: int
    run: str
    series: str  # names the numbering of `seq`, which a database carries from run to run
    seq: int  # the latest
    gap: bool  # some of the messages that `since` asked for are gone
    sources: list[SourceState]
    episodes: list[Episode]  # under way, as are the cues
    cues: list[Cue]


@dataclass(frozen=True)
class Heartbeat:
    """Shows that a quiet socket is alive."""

    type: Literal["heartbeat"] = field(default="heartbeat", kw_only=True, repr=False)
    sent_at: float


@dataclass(frozen=True)
class Result(FrameMessage):
    """A frame's message, with the events that it caused and its pictures."""

    events: list[Episode]
    heatmap: Floats = field(repr=False, compare=False)  # H_F, stretched over the whole picture
    image: Image = field(repr=False, compare=False)  # BGR, not copied
    cues: list[Cue] = field(default_factory=list)

    @property
    def spans(self) -> list[Episode | Cue]:
        """Its episodes and its cues, in the order of their `seq`."""
        spans: list[Episode | Cue] = [*self.events, *self.cues]
        return sorted(spans, key=lambda span: span.seq)

    @property
    def message(self) -> FrameMessage:
        return FrameMessage(
            **{each.name: getattr(self, each.name) for each in fields(FrameMessage)}
        )


Span = Episode | Cue  # each start of one gets exactly one end
Event = Episode | Cue | SourceChange
Message = FrameMessage | Episode | Cue | SourceChange | Hello | Heartbeat


def to_json(message: Message) -> str:
    if isinstance(message, Result):
        message = message.message
    return json.dumps(message, default=vars, separators=(",", ":"))
