"""One picture's attention, before anything is known of the pictures around it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from jointgaze.messages import Box, Point
from jointgaze.perception.heads import Heads
from jointgaze_engines import spec
from jointgaze_engines.groups import choose_groups
from jointgaze_engines.inference import Findings
from jointgaze_engines.pictures import Floats


@dataclass(frozen=True)
class Thing:
    """A target that was segmented."""

    box: Box
    mask: tuple[Point, ...]
    name: str | None = None


@dataclass(frozen=True)
class Candidate:
    """A possible group in one picture."""

    point: Floats
    members: frozenset[int]
    confidence: float
    targets: Floats  # probabilities of spec.TARGETS
    thing: Thing | None = None


@dataclass(frozen=True)
class Attention:
    points: Floats  # (people, 2)
    states: Floats  # (people, len(spec.STATES))
    actions: Floats  # (people, len(spec.ACTIONS))
    targets: Floats  # (people, len(spec.TARGETS))
    heatmap: Floats  # H_F
    peak: Floats | None
    candidates: list[Candidate]  # surest first; nobody is in two

    @classmethod
    def empty(cls) -> Self:
        widths = 2, len(spec.STATES), len(spec.ACTIONS), len(spec.TARGETS)
        points, states, actions, targets = (np.zeros((0, width), np.float32) for width in widths)
        heatmap = np.zeros((spec.HEATMAP_SIDE,) * 2, np.float32)
        return cls(points, states, actions, targets, heatmap, None, [])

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
        return cls(
            found.points,
            found.states,
            found.actions,
            found.targets,
            heatmap,
            found.peak,
            candidates,
        )
