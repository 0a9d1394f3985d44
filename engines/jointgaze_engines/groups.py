"""Turns the network's candidate peaks into groups that share no member."""

import numpy as np

from jointgaze_engines.pictures import Floats


def choose_groups(
    confidence: Floats, membership: Floats, least_confidence: float
) -> list[tuple[int, list[int]]]:
    """Each kept peak's index and members, surest first, from (K,) and (K, N) probabilities."""
    free = np.ones(membership.shape[1], bool)
    groups = []
    for peak in np.argsort(-confidence, kind="stable").tolist():
        if confidence[peak] < least_confidence:
            break
        members = np.flatnonzero(free & (membership[peak] > 0.5))
        if len(members) >= 2:
            free[members] = False
            groups.append((peak, members.tolist()))
    return groups
