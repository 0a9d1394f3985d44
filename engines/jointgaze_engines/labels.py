"""Reads label files: JSON lines, each for a photo or a video's frame. See docs/training.md."""

import gzip
import zlib
from pathlib import Path
from statistics import fmean
from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    PositiveInt,
    ValidationError,
    model_validator,
)

from jointgaze_engines import spec
from jointgaze_engines.errors import EngineError

# Labels may overhang the picture a little, but one in pixels is a mistake.
Coordinate = Annotated[float, Field(ge=-1, le=2)]
Point = tuple[Coordinate, Coordinate]
Box = tuple[Coordinate, Coordinate, Coordinate, Coordinate]


class PersonLabel(BaseModel):
    head: Box
    state: str | None = Field(default=None, pattern=f"^({'|'.join(spec.STATES)})$")
    action: str | None = Field(default=None, pattern=f"^({'|'.join(spec.ACTIONS)})$")
    toward_camera: int | None = Field(default=None, ge=-2, le=2)
    direction: Point | None = None
    point: Point | None = None
    points: Annotated[list[Point], BeforeValidator(lambda points: points or [])] = []  # by several
    target: str | None = None

    @property
    def gaze_point(self) -> Point | None:
        if self.point or not self.points:
            return self.point
        x, y = (fmean(values) for values in zip(*self.points, strict=True))
        return x, y


class GroupLabel(BaseModel):
    point: Point
    members: list[int]


class Label(BaseModel):
    image: str | None = None
    source: str = ""  # a folder that holds `image`
    video: str | None = None
    index: int = 0
    clip: str | None = None  # names the video that `image` is a frame of
    width: PositiveInt
    height: PositiveInt
    scene: Literal["room", "sports"] = "room"
    all_heads: bool = False
    people: list[PersonLabel] = []
    groups: list[GroupLabel] | None = None  # None if nobody looked for them
    ball: Point | None = None  # the one in play
    balls: list[Point] = []
    players: list[Box] = []  # every player's body; anyone else is a spectator
    earlier: tuple[str, str] | None = None  # the two frames before `image`, the nearer first

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.image is None) == (self.video is None):
            raise ValueError("needs either `image` or `video`")
        members = (member for group in self.groups or [] for member in group.members)
        if any(not 0 <= member < len(self.people) for member in members):
            raise ValueError("a group's member is not an index into `people`")
        return self

    @property
    def file(self) -> Path:
        """Relative to the folder of pictures."""
        return Path(self.source, self.image or self.video or "")


def read_labels(path: Path) -> list[Label]:
    opener = gzip.open if path.suffix == ".gz" else open
    labels = []
    try:
        with opener(path, "rt", encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, 1):
                if line.strip():
                    labels.append(_parse(line, f"{path}, line {number}"))
    except (OSError, EOFError, UnicodeDecodeError, zlib.error) as error:
        raise EngineError(
            f"cannot read {path}: {getattr(error, 'strerror', None) or error}"
        ) from None
    if not labels:
        raise EngineError(f"{path} holds no labels")
    return labels


def _parse(line: str, place: str) -> Label:
    try:
        return Label.model_validate_json(line)
    except ValidationError as error:
        fault = error.errors()[0]
        parts = place, ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")
        raise EngineError(": ".join(filter(None, parts))) from None
