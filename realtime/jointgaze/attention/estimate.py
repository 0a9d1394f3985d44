"""Runs the image branch, PJAT and fusion on one picture's people."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from jointgaze.perception.detect import Heads
from jointgaze_engines import pictures, spec
from jointgaze_engines.backends.base import Array, Engines, to_host
from jointgaze_engines.groups import choose_groups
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
    heatmap: Floats  # H_F
    peak: Floats | None
    candidates: list[Candidate]  # surest first; nobody is in two

    @classmethod
    def empty(cls) -> Self:
        side = spec.HEATMAP_SIDE
        shapes = (0, 2), (0, len(spec.STATES)), (side, side)
        points, states, heatmap = (np.zeros(shape, np.float32) for shape in shapes)
        return cls(points, states, heatmap, None, [])


def estimate(
    engines: Engines,
    features: Array,
    heads: Heads,
    traits: Floats,
    balls: Floats,
    size: tuple[int, int],
    scene: str,
    least_confidence: float,
) -> Attention:
    if not len(heads):
        return Attention.empty()
    seen = features, heads.xyxy[None], traits[None]
    stretch, kind = pictures.stretch(*size)[None], spec.one_hot_scene(scene)
    *looks, joint, tokens, h_at = engines.gaze(*seen, balls[None], stretch, kind)
    (h_f,) = engines.heatmap(joint, h_at, kind)
    found = engines.groups(*seen, stretch, kind, *looks, joint, tokens, h_f)
    points, states, targets, heatmap, peak, rows = (
        to_host(x)[0] for x in (*looks[1:], h_f, *found)
    )

    candidates = [
        Candidate(
            rows[row, :2],
            frozenset(heads.ids[members].tolist()),
            float(rows[row, 2]),
            targets[members].mean(0),
        )
        for row, members in choose_groups(rows[:, 2], rows[:, 3:], least_confidence)
    ]
    return Attention(points, states, heatmap.reshape(spec.HEATMAP_SIDE, -1), peak, candidates)
