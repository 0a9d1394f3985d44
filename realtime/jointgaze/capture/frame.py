"""One picture, and where and when it was taken."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from jointgaze.capture.space import Space
from jointgaze.errors import JointgazeError
from jointgaze_engines.pictures import Image

MAX_PIXELS = 120_000_000
SLACK = 1e-6  # so that rounding in timestamps never costs a frame


@dataclass(frozen=True)
class Frame:
    source: str
    index: int
    time: float
    load: Callable[[], Image]  # deferred, so that a dropped frame is never converted
    captured_at: float | None = None
    still: bool = False  # a photo, which has no past
    name: str | None = None
    restart: bool = False  # the first after a loop or a reconnection
    space: Space | None = None  # the camera's intrinsics and depth, if they came with it
    resized: bool = False  # the first at a new resolution
    damaged_since: float | None = None  # the time of the last sound frame, if others came between

    @cached_property
    def image(self) -> Image:
        """Upright BGR with square pixels."""
        return self.load()


def check_size(label: str, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise JointgazeError(
            f"{label} is {width}x{height}; the limit is {MAX_PIXELS // 10**6} megapixels"
        )
