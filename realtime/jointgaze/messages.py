"""What jointgaze reports, as Python types and as the JSON of docs/protocol.md.

Coordinates run from 0 to 1 over the upright picture, from its top left corner.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from jointgaze_engines.pictures import Floats, Image

PROTOCOL = 1

Point = tuple[float, float]
Reason = Literal["dispersed", "cut", "source_lost", "finished"]


@dataclass(frozen=True)
class Person:
    id: int
    head: tuple[float, float, float, float]  # x1, y1, x2, y2
    score: float
    direction: tuple[float, float, float]  # unit vector: right, down, away from the camera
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


@dataclass(frozen=True)
class Episode:
    """The start, a change or the end of a group's life."""

    phase: Literal["start", "update", "end"]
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


@dataclass(frozen=True)
class SourceChange:
    seq: int
    source: str
    state: Literal["online", "offline"]
    reason: str | None = None  # why it is offline: "finished", or what went wrong


@dataclass(frozen=True)
class Result:
    """Everything found in one frame or photo."""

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
    events: list[Episode]
    heatmap: Floats = field(repr=False, compare=False)  # H_F, stretched over the whole picture
    image: Image = field(repr=False, compare=False)  # BGR, not copied


Event = Episode | SourceChange
_TYPES = {Result: "frame", Episode: "episode", SourceChange: "source"}


def to_json(message: Result | Event) -> str:
    return json.dumps(to_dict(message), default=vars, separators=(",", ":"))


def to_dict(message: Result | Event) -> dict[str, object]:
    fields = {k: v for k, v in vars(message).items() if k not in ("events", "heatmap", "image")}
    return {"type": _TYPES[type(message)], **fields}
