"""Finds heads and ball candidates."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

from jointgaze_engines import pictures
from jointgaze_engines.backends.base import Engine, to_host
from jointgaze_engines.pictures import Floats, Pyramid


@dataclass(frozen=True)
class Heads:
    """Parallel arrays, surest head first. Boxes are in 0..1."""

    xyxy: Floats
    scores: Floats
    ids: NDArray[np.int64]

    @classmethod
    def ranked(cls, xyxy: Floats, scores: Floats) -> Self:
        """Sort, drop boxes that lie outside the picture, and number the rest from 1."""
        order = np.argsort(-scores, kind="stable")
        order = order[(xyxy[order, 2:] > xyxy[order, :2]).all(1)]
        return cls(xyxy[order], scores[order], np.arange(1, len(order) + 1))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, which: slice | np.ndarray) -> Self:
        return replace(self, xyxy=self.xyxy[which], scores=self.scores[which], ids=self.ids[which])


class Detector(Protocol):
    def __call__(self, picture: Pyramid) -> tuple[Heads, Floats]:
        """Candidate heads, and `spec.BALL_CANDIDATES` rows of (x, y, score)."""


@dataclass(frozen=True)
class BuiltInDetector:
    engine: Engine
    scene: str

    def __call__(self, picture: Pyramid) -> tuple[Heads, Floats]:
        image = pictures.detector_input(picture, self.scene)
        heads, balls = map(to_host, self.engine(image))
        height, width = image.shape[1:3]
        found = Heads.ranked(pictures.head_boxes(heads, width, height), heads[:, 3])
        return found, balls / np.array([width, height, 1], np.float32)
