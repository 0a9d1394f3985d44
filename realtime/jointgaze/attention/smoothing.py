"""Causal filters that are set in seconds, so that they behave alike at every frame rate."""

import math
from collections.abc import Sequence

import numpy as np

from jointgaze_engines.pictures import Floats

STILL_SPEED = 0.1  # picture widths a second at which smoothing is halved
SPEED_SECONDS = 0.15
JUMP = 0.15  # a step this long is another target, not motion
FORGET_SECONDS = 1.0


def share(elapsed: float, seconds: float) -> float:
    """The weight of a new sample in an exponential average with this time constant."""
    return 1 - math.exp(-elapsed / seconds) if seconds > 0 else 1.0


class Average:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.value: Floats | None = None
        self.time = -math.inf

    def update(self, value: Floats, time: float) -> Floats:
        if self.value is not None:
            value = self.value + share(time - self.time, self._seconds) * (value - self.value)
        self.value, self.time = value, time
        return value


class Follower(Average):
    """Smooths coordinates less the faster they move (the 1-euro filter), and jumps with them.

    A steady target is trailed by at most `seconds * STILL_SPEED`, whatever its speed.
    """

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self._raw: Floats | None = None
        self._velocity = Average(SPEED_SECONDS)
        self.jumped = False

    def update(self, value: Floats, time: float) -> Floats:
        elapsed, previous, self._raw = time - self.time, self._raw, value
        self.jumped = previous is not None and math.dist(value, previous) > JUMP
        if self.value is None or previous is None or self.jumped:
            self._velocity = Average(SPEED_SECONDS)
            self._velocity.update(np.zeros_like(value), time)
        elif elapsed > 0:
            speed = math.hypot(*self._velocity.update((value - previous) / elapsed, time))
            seconds = self._seconds / (1 + speed / STILL_SPEED)
            value = self.value + share(elapsed, seconds) * (value - self.value)
        self.value, self.time = value, time
        return value


class PerPerson:
    """One filter for each id."""

    def __init__(self, kind: type[Average], seconds: float) -> None:
        self._kind, self._seconds = kind, seconds
        self._filters: dict[int, Average] = {}

    def update(self, ids: Sequence[int], rows: Floats, time: float) -> Floats:
        filters = {i: f for i, f in self._filters.items() if time - f.time <= FORGET_SECONDS}
        self._filters = {i: self._kind(self._seconds) for i in ids if i not in filters} | filters
        smoothed = [self._filters[i].update(row, time) for i, row in zip(ids, rows, strict=True)]
        return np.array(smoothed, np.float32).reshape(rows.shape)
