"""Decides when one source's scene features are made afresh."""

from collections.abc import Callable
from concurrent.futures import Executor, Future

from jointgaze.attention.episodes import SLACK
from jointgaze.capture.frame import Frame
from jointgaze_engines.inference import Features


class Scenery:
    """The features cost several times the detector and change slowly, so they are reused."""

    def __init__(self, seconds: float, background: Executor) -> None:
        self._seconds, self._background = seconds, background
        self.reset()

    def reset(self) -> None:
        self._features: Features | None = None
        self._coming: Future[Features] | None = None
        self._time = 0.0

    def update(self, frame: Frame, make: Callable[[], Features]) -> Features:
        """A live frame does not wait for fresh features while the old ones are nearly as good."""
        age = frame.time - self._time + SLACK
        old_will_do = frame.captured_at is not None and age < 2 * self._seconds
        if self._coming and (self._coming.done() or not old_will_do):
            self._features, self._coming = self._coming.result(), None
        if self._features is None or (age >= self._seconds and not old_will_do):
            self._features, self._time = make(), frame.time
        elif age >= self._seconds and not self._coming:
            self._coming, self._time = self._background.submit(make), frame.time
        return self._features
