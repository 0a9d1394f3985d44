"""Decides when one source's scene features are made afresh."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Generic, TypeVar

import numpy as np

from jointgaze.capture.frame import SLACK, Frame
from jointgaze_engines.pictures import Floats

MOST_DRIFT = 0.04  # of the picture

T = TypeVar("T")


class Scenery(Generic[T]):
    """The features cost several times the detector and change slowly, so they are reused."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.reset()

    def reset(self) -> None:
        self._features: T | None = None
        self._coming: Future[T] | None = None
        self._time, self._drift = 0.0, np.zeros(2)

    def pan(self, shift: Floats) -> None:
        """Features of a view from which the camera has turned are worse than none."""
        self._drift += shift
        if abs(self._drift).max() > MOST_DRIFT:
            self.reset()

    def update(self, frame: Frame, make: Callable[[], T], background: Executor) -> T:
        """A live frame does not wait for fresh features while the old ones are nearly as good."""
        age = frame.time - self._time + SLACK
        old_will_do = frame.captured_at is not None and age < 2 * self._seconds
        if self._coming and (self._coming.done() or not old_will_do):
            self._features, self._coming = self._coming.result(), None
        if self._features is None or (age >= self._seconds and not old_will_do):
            self._features, self._time, self._drift = make(), frame.time, np.zeros(2)
        elif age >= self._seconds and not self._coming:
            self._coming, self._time, self._drift = background.submit(make), frame.time, np.zeros(2)
        return self._features
