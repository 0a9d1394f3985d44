"""Gives each head an id that lasts from frame to frame.

Every track is a row of one array: tracking libraries keep an object and a Kalman filter for
each, which costs more than all the networks take on a GPU.
"""

import numpy as np

from jointgaze.perception.heads import Heads
from jointgaze_engines.pictures import Floats

MEMORY_SECONDS = 1.0  # how long a hidden head keeps its id
REACH = 1.3  # how far a head may be from where it was expected, in its own sizes
HIDDEN_COST = 0.3  # added for a track that was missed, so that one in view wins a close call
COAST_SECONDS = 0.1  # a hidden head is more likely near where it vanished than far along its course
SPEED_SHARE = 0.4  # of each step, in a track's velocity
# A video offers a false head many chances, so starting a track takes a higher score than
# continuing one: this much of the way from the least score to 1.
START_MARGIN = 0.25

PLACE, SIZE, VELOCITY, SEEN, ID = slice(0, 2), slice(2, 4), slice(4, 6), 6, 7


class Tracker:
    def __init__(self, min_score: float) -> None:
        self._start_score = min_score + START_MARGIN * (1 - min_score)
        self.last_id = 0
        self.reset()

    def reset(self) -> None:
        """Forget everyone. Ids are never used again."""
        self._tracks, self._time = np.zeros((0, ID + 1)), 0.0

    def update(self, heads: Heads, time: float, pan: Floats | None = None) -> Heads:
        """The heads that belong to a track, with its id. The camera may have made a `pan`."""
        tracks = self._tracks[time - self._tracks[:, SEEN] <= MEMORY_SECONDS]
        found = np.zeros((len(heads), ID + 1))
        found[:, SIZE] = heads.xyxy[:, 2:] - heads.xyxy[:, :2]
        found[:, PLACE] = heads.xyxy[:, :2] + found[:, SIZE] / 2
        found[:, SEEN] = time

        cost, rows, columns = self._match(found, tracks, time)
        if pan is not None:  # or someone close has moved, or the camera follows the people
            turned = tracks.copy()
            turned[:, PLACE], turned[:, VELOCITY] = tracks[:, PLACE] + pan, 0
            if (other := self._match(found, turned, time))[0] <= cost:
                tracks, (_, rows, columns) = turned, other
        old = tracks[columns]
        step = (found[rows, PLACE] - old[:, PLACE]) / np.maximum(time - old[:, SEEN, None], 1e-3)
        found[rows, VELOCITY] = old[:, VELOCITY] + SPEED_SHARE * (step - old[:, VELOCITY])
        found[rows, ID] = old[:, ID]
        for row in np.flatnonzero((found[:, ID] == 0) & (heads.scores >= self._start_score)):
            found[row, ID] = self.last_id = self.last_id + 1

        tracked, hidden = found[:, ID] > 0, np.ones(len(tracks), bool)
        hidden[columns] = False
        self._tracks, self._time = np.concatenate([found[tracked], tracks[hidden]]), time
        return Heads(heads.xyxy, heads.scores, found[:, ID].astype(np.int64))[tracked]

    def _match(
        self, found: np.ndarray, tracks: np.ndarray, time: float
    ) -> tuple[float, np.ndarray, np.ndarray]:
        distances = self._distances(found, tracks, time)
        rows, columns = _nearest_pairs(distances)
        return float((distances[rows, columns] - 2 * REACH).sum()), rows, columns

    def _distances(self, found: np.ndarray, tracks: np.ndarray, time: float) -> np.ndarray:
        """Between centres, in box sizes, plus the change of size. IoU loses small, fast heads."""
        missed = self._time - tracks[:, SEEN, None]
        ahead = time - self._time + np.minimum(missed, COAST_SECONDS)
        expected = tracks[:, PLACE] + tracks[:, VELOCITY] * ahead
        a, b = found[:, None, SIZE], tracks[:, SIZE]
        shift, growth = (found[:, None, PLACE] - expected) * 2 / (a + b), np.abs(np.log(a / b))
        distances = np.hypot(shift[..., 0], shift[..., 1]) + (growth[..., 0] + growth[..., 1]) / 2
        return np.where(distances < REACH, distances + HIDDEN_COST * (missed[:, 0] > 0), np.inf)


def _nearest_pairs(distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows and columns, each used once, the nearest first."""
    rows, columns = np.nonzero(distances < np.inf)
    order = distances[rows, columns].argsort(kind="stable")
    pairs: dict[int, int] = {}
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in pairs and column not in pairs.values():
            pairs[row] = column
    return np.array([*pairs], int), np.array([*pairs.values()], int)
