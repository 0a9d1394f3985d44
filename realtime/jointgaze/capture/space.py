"""Metres from pixels: a pinhole camera, and depth from a sensor, a model or the size of heads.

The frame is the camera's optical one: x right, y down, z away from it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from jointgaze_engines import spec
from jointgaze_engines.pictures import Floats

FACE_METRES = 0.15
FACE_SHARE = 0.77  # of a head box's width
ASSUMED_FOCAL = 0.87  # in the picture's longer sides: a view of 60 degrees
DEPTH_SIDE = 480  # a finer map is thinned, to no less than this
HOLE_REACHES = (0.008, 0.02, 0.05)  # how far around a point to look for a reading


@dataclass(frozen=True)
class Space:
    size: tuple[int, int]
    intrinsics: tuple[float, float, float, float]  # fx, fy, cx, cy, in the picture's pixels
    depth: Floats | None = None  # z in metres over the whole picture, at any size; NaN is a hole

    @classmethod
    def of(cls, size: tuple[int, int], depth: Any = None, intrinsics: Any = None) -> Self:
        """From what a caller gives: see `Analyzer.process`."""
        if intrinsics is None:
            intrinsics = *[ASSUMED_FOCAL * max(size)] * 2, (size[0] - 1) / 2, (size[1] - 1) / 2
        numbers = np.asarray(intrinsics, float).ravel()
        numbers = numbers[[0, 4, 2, 5]] if numbers.size == 9 else numbers
        if numbers.size != 4 or not np.isfinite(numbers).all() or numbers[:2].min() < 0.5:
            raise ValueError("intrinsics should be (fx, fy, cx, cy) in pixels, or the 3x3 matrix")
        fx, fy, cx, cy = numbers.tolist()
        return cls(size, (fx, fy, cx, cy), None if depth is None else _metres(depth, size))

    def scaled_by_heads(self, relative: Floats, heads: Floats) -> Self:
        """With a depth of unknown scale, made to agree with the distances of these heads."""
        ratios = [self._distance_by_size(head) / _middle(relative, head) for head in heads.tolist()]
        known = [ratio for ratio in ratios if np.isfinite(ratio)]
        return replace(self, depth=relative * np.float32(np.median(known))) if known else self

    def unproject(self, xy: Any, z: Any) -> np.ndarray:
        """Points in 0..1, at these depths, in metres."""
        focal, centre = np.reshape(self.intrinsics, (2, 2))
        slopes = (np.multiply(xy, self.size) - 0.5 - centre) / focal
        return np.concatenate([slopes, np.ones_like(slopes[..., :1])], -1) * np.expand_dims(z, -1)

    def locate(self, point: Sequence[float]) -> np.ndarray | None:
        """Where the surface at a point is, unless the depth has a wide hole there."""
        x, y = point
        for reach in HOLE_REACHES if self.depth is not None else ():
            z = median(_part(self.depth, (x - reach, y - reach, x + reach, y + reach)))
            if np.isfinite(z):
                return self.unproject(point, z)
        return None

    def eye(self, head: Sequence[float]) -> np.ndarray:
        z = np.nan if self.depth is None else _middle(self.depth, head)
        centre = np.reshape(head, (2, 2)).mean(0)
        return self.unproject(centre, z if np.isfinite(z) else self._distance_by_size(head))

    def _distance_by_size(self, head: Sequence[float]) -> float:
        width, height = np.subtract(head[2:], head[:2]) * self.size  # the edge may clip either
        face = FACE_SHARE * max(width, spec.HEAD_ASPECT * height)
        return float(self.intrinsics[0] * FACE_METRES / face)


def gaze_ray(eye: np.ndarray, direction: Sequence[float]) -> np.ndarray:
    """The camera's view of a `direction`, which is told as if the person stood in the middle."""
    sight, planar = eye / np.linalg.norm(eye), np.array([*direction[:2], 0])
    across = planar - (planar @ sight) * sight
    across *= np.linalg.norm(planar) / max(float(np.linalg.norm(across)), 1e-9)
    return across + direction[2] * sight


def _metres(depth: Any, size: tuple[int, int]) -> Floats:
    depth = np.asarray(depth)
    depth = depth[..., 0] if depth.shape[2:] == (1,) else depth
    if (
        depth.ndim != 2
        or not depth.size
        or not (depth.dtype == np.uint16 or depth.dtype.kind == "f")
    ):
        raise ValueError(
            "depth should be (height, width), as uint16 millimetres or float metres;"
            f" got {depth.dtype} {depth.shape}"
        )
    if abs(depth.shape[1] / depth.shape[0] * size[1] / size[0] - 1) > 0.02:
        raise ValueError(
            f"depth of shape {depth.shape} is not aligned with a {size[0]}x{size[1]} picture"
        )
    step = max(1, max(depth.shape) // DEPTH_SIDE)
    depth = depth[step // 2 :: step, step // 2 :: step] if min(depth.shape) > step else depth
    is_raw = depth.dtype == np.uint16
    metres = depth.astype(np.float32) / np.float32(1000 if is_raw else 1)
    metres[~((metres > 0) & (metres < (65.5 if is_raw else np.inf)))] = np.nan
    return metres


def _part(depth: Any, box: Sequence[float]) -> Floats:
    height, width = depth.shape
    left, top, right, bottom = (np.clip(box, 0, 1 - 1e-6) * (width, height, width, height)).astype(
        int
    )
    return depth[top : bottom + 1, left : right + 1]


def _middle(depth: Floats, head: Sequence[float]) -> float:
    """A head's depth, from the middle of its box, since the corners show what is behind."""
    low, high = np.reshape(head, (2, 2))
    return median(_part(depth, [*(3 * low + high) / 4, *(low + 3 * high) / 4]))


def median(values: np.ndarray) -> float:
    """One of the readings, never a mean of two, which could lie between two surfaces."""
    known = values[np.isfinite(values)]
    return float(np.partition(known, len(known) // 2)[len(known) // 2]) if len(known) else np.nan
