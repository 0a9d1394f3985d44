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
        self._value: Floats | None = None
        self._time = -math.inf

    def update(self, value: Floats, time: float) -> Floats:
        if self._value is not None:
            value = self._value + share(time - self._time, self._seconds) * (value - self._value)
        self._value, self._time = value, time
        return value


class Follower:
    """Smooths coordinates less the faster they move (the 1-euro filter), and jumps with them.

    A steady target is trailed by at most `seconds * STILL_SPEED`, whatever its speed. There are
    so few coordinates that plain floats are quicker than arrays.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._raw: Sequence[float] = ()
        self._value: Sequence[float] = ()
        self._velocity: Sequence[float] = ()
        self.time = -math.inf
        self.jumped = False

    def update(self, raw: Sequence[float], time: float) -> Sequence[float]:
        elapsed, previous, self._raw, self.time = time - self.time, self._raw, raw, time
        self.jumped = bool(previous) and math.dist(raw, previous) > JUMP
        if not previous or self.jumped or elapsed <= 0:
            self._value, self._velocity = raw, [0.0] * len(raw)
            return raw
        steps = [(new - old) / elapsed for new, old in zip(raw, previous, strict=True)]
        self._velocity = _towards(self._velocity, steps, share(elapsed, SPEED_SECONDS))
        seconds = self._seconds / (1 + math.hypot(*self._velocity) / STILL_SPEED)
        self._value = _towards(self._value, raw, share(elapsed, seconds))
        return self._value


class People:
    """Smooths each id's head box, and more lightly their traits, whose lag delays episodes."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._known: dict[int, tuple[Follower, Floats]] = {}

    def update(
        self, ids: Sequence[int], xyxy: Floats, traits: Floats, time: float
    ) -> tuple[Floats, Floats]:
        known = {
            i: past for i, past in self._known.items() if time - past[0].time <= FORGET_SECONDS
        }
        self._known = known
        if not ids:
            return xyxy, traits
        followers, before = zip(
            *(
                known.get(i) or (Follower(self._seconds), row)
                for i, row in zip(ids, traits, strict=True)
            ),
            strict=True,
        )
        shares = np.array(
            [[share(time - f.time, self._seconds / 2)] for f in followers], np.float32
        )
        traits = traits + (1 - shares) * (np.array(before) - traits)
        boxes = [f.update(box, time) for f, box in zip(followers, xyxy.tolist(), strict=True)]
        known.update(zip(ids, zip(followers, traits, strict=True), strict=True))
        return np.array(boxes, np.float32), traits


def _towards(old: Sequence[float], new: Sequence[float], weight: float) -> list[float]:
    return [a + weight * (b - a) for a, b in zip(old, new, strict=True)]
