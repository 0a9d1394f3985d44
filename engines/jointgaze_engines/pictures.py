"""Cuts a picture into the networks' inputs, the same way in training and in use."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from jointgaze_engines import spec

Image = NDArray[np.uint8]
Floats = NDArray[np.float32]

BORDER_BGR = (104, 116, 124)  # ImageNet's mean colour, which the networks normalise to zero
# From a head's (x, y, height) to a crop's (x, y, span). The body's centre lies 1.5 heads lower.
HEAD_SQUARE = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1.45]], np.float32)
BODY_SQUARE = np.array([[1, 0, 0], [0, 1, 0], [0, 1.5, 5.5]], np.float32)


class Pyramid:
    """A BGR picture and its halvings, made on demand.

    Bilinear sampling aliases when it shrinks by more than two, and area sampling is slow at
    other ratios, so every input is sampled from the nearest halving.
    """

    def __init__(self, image: Image) -> None:
        self.height, self.width = image.shape[:2]
        self.image = image
        self._levels = {0: image}
        self._resized: dict[tuple[int, int], Image] = {}

    def resized(self, width: int, height: int) -> Image:
        """The whole picture, stretched to this size."""
        if (width, height) not in self._resized:
            level = self._level(self._depth(min(self.width / width, self.height / height)))
            self._resized[width, height] = np.asarray(cv2.resize(level, (width, height)))
        return self._resized[width, height]

    def crop(self, x: float, y: float, span: float, side: int, radians: float = 0.0) -> Image:
        """A square `span` pixels wide around (x, y), turned anticlockwise, `side` pixels wide."""
        depth = self._depth(span / side)
        cos, sin = span / side * math.cos(radians), span / side * math.sin(radians)
        middle = (side - 1) / 2
        matrix = np.array(
            [[cos, -sin, x - middle * (cos - sin)], [sin, cos, y - middle * (sin + cos)]]
        )
        matrix /= 2**depth
        matrix[:, 2] -= 0.5  # OpenCV puts whole coordinates at pixel centres
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return np.asarray(
            cv2.warpAffine(
                self._level(depth), matrix, (side, side), flags=flags, borderValue=BORDER_BGR
            )
        )

    def _depth(self, shrink: float) -> int:
        return int(math.log2(max(1.0, min(shrink, self.width, self.height))))

    def _level(self, depth: int) -> Image:
        if depth not in self._levels:
            width, height = self.width >> depth, self.height >> depth
            even = self._level(depth - 1)[: 2 * height, : 2 * width]  # so each pixel averages four
            self._levels[depth] = np.asarray(cv2.resize(even, (width, height)))
        return self._levels[depth]


def detector_size(width: int, height: int, pixels: int) -> tuple[int, int]:
    """The width and height at which the detector sees a picture: multiples of its stride."""
    scale = math.sqrt(pixels / (width * height))
    least, most = spec.DETECTOR_SIDES
    across, down = (
        min(max(round(side * scale / 32) * 32, least), most) for side in (width, height)
    )
    return across, down


@dataclass(frozen=True)
class Cutouts:
    """Parts of pictures, at one size: a network's input, before the host or a GPU cuts it."""

    pictures: Sequence[Pyramid]
    size: tuple[int, int]
    squares: Floats | None = None  # the centre and span of each; without them, whole pictures

    def cut(self) -> Image:
        if self.squares is None:
            return np.stack([picture.resized(*self.size) for picture in self.pictures])
        rows = zip(self.pictures, self.squares.tolist(), strict=True)
        return np.stack([p.crop(x, y, span, self.size[0]) for p, (x, y, span) in rows])


def person_cutouts(pictures: Sequence[Pyramid], circles: Floats, tier: spec.Tier) -> list[Cutouts]:
    """The head crops and the body crops, for a picture and a head's circle in each row."""
    return [
        Cutouts(pictures, (side, side), circles @ placing)
        for side, placing in ((tier.head_crop, HEAD_SQUARE), (tier.body_crop, BODY_SQUARE))
    ]


def person_crops(
    picture: Pyramid, tier: spec.Tier, x: float, y: float, size: float, radians: float = 0.0
) -> tuple[Image, Image]:
    """The same for one head, `size` pixels tall and centred on pixel (x, y), but turned."""
    head, body = (((x, y, size) @ placing).tolist() for placing in (HEAD_SQUARE, BODY_SQUARE))
    return (
        picture.crop(head[0], head[1], head[2], tier.head_crop, radians),
        picture.crop(body[0], body[1], body[2], tier.body_crop, radians),
    )


def head_circles(xyxy: Floats, width: int, height: int) -> Floats:
    """Centre and height in pixels, (N, 3), of boxes in 0..1 that the picture's edge may clip."""
    pixels = xyxy * np.array([width, height, width, height], np.float32)
    extent = pixels[:, 2:] - pixels[:, :2]
    size = np.maximum(extent[:, 0] / spec.HEAD_ASPECT, extent[:, 1])
    return np.column_stack([pixels[:, :2] + extent / 2, size])


def head_boxes(circles: Floats, width: int, height: int) -> Floats:
    """Boxes clipped to 0..1 from rows that start with a head's centre and height in pixels."""
    half = circles[:, 2:3] * np.array([spec.HEAD_ASPECT / 2, 0.5], np.float32)
    corners = np.hstack([circles[:, :2] - half, circles[:, :2] + half])
    return (corners / np.array([width, height, width, height], np.float32)).clip(0, 1)


def stretch(width: float, height: float) -> Floats:
    """Factors that give coordinates in 0..1 the picture's proportions, at unit area."""
    return np.sqrt(np.array([width / height, height / width], np.float32))
