"""One picture's attention, before anything is known of the pictures around it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from jointgaze.perception.heads import Heads
from jointgaze_engines import spec
from jointgaze_engines.groups import choose_groups
from jointgaze_engines.inference import Findings
from jointgaze_engines.pictures import Floats


@dataclass(frozen=True)
class Candidate:
    """A possible group in one picture."""

    point: Floats
    members: frozenset[int]
    confidence: float
    targets: Floats  # probabilities of spec.TARGETS


@dataclass(frozen=True)
class Attention:
    points: Floats  # (people, 2)
    states: Floats  # (people, len(spec.STATES))
    actions: Floats  # (people, len(spec.ACTIONS))
    heatmap: Floats  # H_F
    peak: Floats | None
    candidates: list[Candidate]  # surest first; nobody is in two

    @classmethod
    def empty(cls) -> Self:
        side = spec.HEATMAP_SIDE
        shapes = (0, 2), (0, len(spec.STATES)), (0, len(spec.ACTIONS)), (side, side)
        points, states, actions, heatmap = (np.zeros(shape, np.float32) for shape in shapes)
        return cls(points, states, actions, heatmap, None, [])

    @classmethod
    def of(cls, found: Findings, heads: Heads, least_confidence: float) -> Self:
        rows = found.groups
        candidates = [
            Candidate(
                rows[row, :2],
                frozenset(heads.ids[members].tolist()),
                float(rows[row, 2]),
                found.targets[members].sum(0) / len(members),
            )
            for row, members in choose_groups(rows[:, 2], rows[:, 3:], least_confidence)
        ]
        heatmap = found.heatmap.reshape(spec.HEATMAP_SIDE, -1)
        return cls(found.points, found.states, found.actions, heatmap, found.peak, candidates)
