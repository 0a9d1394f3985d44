"""The measures that validation and `jointgaze eval` share."""

import math
from collections.abc import Sequence

import numpy as np

from jointgaze_engines.pictures import Floats

RIGHT_WITHIN = 0.1  # a group's point is right this close to the label

PlacedGroup = tuple[Sequence[float], set[int]]  # its point and members


def average_precision(scored_hits: list[tuple[float, bool]], positives: int) -> float:
    if not scored_hits or not positives:
        return 0.0
    hits = np.array([hit for _, hit in sorted(scored_hits, key=lambda s: (-s[0], s[1]))], float)
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    return float((np.maximum.accumulate(precision[::-1])[::-1] * hits).sum() / positives)


def match_heads(found: Floats, truth: Floats, least_iou: float) -> list[int | None]:
    """For each found box, best first, the index of the true box that it takes."""
    corner = np.maximum(found[:, None, :2], truth[:, :2])
    both = (np.minimum(found[:, None, 2:], truth[:, 2:]) - corner).clip(0).prod(-1)
    found_area, true_area = ((boxes[:, 2:] - boxes[:, :2]).prod(-1) for boxes in (found, truth))
    iou = both / (found_area[:, None] + true_area - both + 1e-12)
    matches: list[int | None] = []
    for row in iou:
        best = int(row.argmax()) if row.max(initial=0) >= least_iou else None
        matches.append(best)
        if best is not None:
            iou[:, best] = 0
    return matches


def mean_recall(guessed: np.ndarray, truth: np.ndarray) -> float:
    recalls = [np.mean(guessed[truth == label] == label) for label in np.unique(truth)]
    return float(np.mean(recalls)) if recalls else 0.0


def match_groups(found: Sequence[PlacedGroup], truth: Sequence[PlacedGroup]) -> list[bool]:
    """Whether each found group, surest first, takes a true one: same place, half the members."""
    free, hits = list(truth), []
    for point, members in found:
        same = [
            (true_point, true_members)
            for true_point, true_members in free
            if 2 * len(members & true_members) >= len(members | true_members)
            and math.dist(point, true_point) <= RIGHT_WITHIN
        ]
        if same:
            free.remove(same[0])
        hits.append(bool(same))
    return hits
