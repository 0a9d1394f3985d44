"""The heads that a detector found."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from jointgaze_engines.pictures import Floats


@dataclass(frozen=True)
class Heads:
    """Parallel arrays, surest head first. Boxes are in 0..1."""

    xyxy: Floats
    scores: Floats
    ids: NDArray[np.int64]

    @classmethod
    def ranked(cls, xyxy: Floats, scores: Floats, least_score: float) -> Self:
        """Sort, drop weak boxes and those outside the picture, and number the rest from 1."""
        kept = np.flatnonzero((scores >= least_score) & (xyxy[:, 2:] > xyxy[:, :2]).all(1))
        order = kept[np.argsort(-scores[kept], kind="stable")]
        return cls(xyxy[order], scores[order], np.arange(1, len(order) + 1))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, which: slice | np.ndarray) -> Self:
        return type(self)(self.xyxy[which], self.scores[which], self.ids[which])
