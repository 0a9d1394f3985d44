"""Gives each head an id that lasts from frame to frame."""

import itertools
from dataclasses import replace

import norfair
import numpy as np
from norfair.distances import VectorizedDistance
from norfair.tracker import TrackedObject

from jointgaze.perception.detect import Heads

MEMORY_SECONDS = 1.0  # how long a hidden head keeps its id
REACH = 1.3  # how far a head may be from where it was expected, in its own sizes
# A video offers a false head many chances, so starting a track takes a higher score than
# continuing one: this much of the way from the least score to 1.
START_MARGIN = 0.25
FOREVER = 10**9


class Tracker:
    """Norfair does the matching. It counts age in frames, so tracks are expired here instead."""

    def __init__(self, min_score: float) -> None:
        self._min_score = min_score
        self._start_score = min_score + START_MARGIN * (1 - min_score)
        self._numbers = itertools.count(1)
        self.reset()

    def reset(self) -> None:
        """Forget everyone. Ids are never used again."""
        self._tracker = norfair.Tracker(
            "euclidean",
            REACH,
            hit_counter_max=FOREVER,
            initialization_delay=0,
            filter_factory=norfair.OptimizedKalmanFilterFactory(R=1.0, Q=0.1),
            past_detections_length=0,
        )
        self._tracker.distance_function = VectorizedDistance(_distances)
        self._ids: dict[TrackedObject, int] = {}

    def update(self, heads: Heads, time: float) -> Heads:
        """The heads that belong to a track, with its id."""
        heads = heads[heads.scores >= self._min_score]
        tracker = self._tracker
        tracker.tracked_objects = [
            t for t in tracker.tracked_objects if time - t.last_detection.data[0] <= MEMORY_SECONDS
        ]
        boxes = heads.xyxy.reshape(-1, 2, 2).astype(float)
        tracker.update([norfair.Detection(b, data=(time, i)) for i, b in enumerate(boxes)], FOREVER)

        ids, known = np.zeros(len(heads), np.int64), {}
        for track in tracker.tracked_objects:
            index = track.last_detection.data[1]
            if track in self._ids:
                known[track] = self._ids[track]
            elif heads.scores[index] >= self._start_score:
                known[track] = next(self._numbers)
            else:
                continue
            if track.last_detection.age == track.age:
                ids[index] = known[track]
            else:  # a hidden head is more likely where it vanished than far along its last course
                track.filter.x[track.dim_z :] *= 0.5
        self._ids, tracker.tracked_objects = (
            known,
            [t for t in tracker.tracked_objects if t in known],
        )
        return replace(heads, ids=ids)[ids > 0]


def _distances(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Between centres, in box sizes, plus the change of size. IoU loses small, fast heads."""
    a, b = found[:, None], expected[None]
    size_a, size_b = (np.maximum(x[..., 2:] - x[..., :2], 1e-4) for x in (a, b))
    shift = (a[..., :2] + a[..., 2:] - b[..., :2] - b[..., 2:]) / (size_a + size_b)
    return np.linalg.norm(shift, axis=-1) + np.abs(np.log(size_a / size_b)).mean(-1)
