"""Notices a change of shot, after which nothing earlier says anything about the picture."""

import cv2
import numpy as np

from jointgaze_engines.pictures import Image

THUMBNAIL = (48, 27)
MARGIN = (12, 6)  # the largest pan from one frame to the next, in the thumbnail's pixels
LEAST_LIKENESS = 0.55
BLANK_DEVIATION = 4.0


class CutDetector:
    """Compares by correlation, which a flash leaves alone, at every shift that a pan could make."""

    def __init__(self) -> None:
        self._previous: np.ndarray | None = None

    def update(self, image: Image) -> bool:
        sampled = cv2.resize(image, (3 * THUMBNAIL[0], 3 * THUMBNAIL[1]))  # reads few of its pixels
        thumbnail = cv2.resize(sampled, THUMBNAIL, interpolation=cv2.INTER_AREA)
        if cv2.meanStdDev(thumbnail)[1].max() < BLANK_DEVIATION:
            return False  # black or white: judge by what follows
        previous, self._previous = self._previous, thumbnail
        if previous is None:
            return False
        # The whole picture goes first, as someone close may fill the middle and move fast.
        if _correlation(previous, thumbnail) >= LEAST_LIKENESS:
            return False
        middle = thumbnail[MARGIN[1] : -MARGIN[1], MARGIN[0] : -MARGIN[0]]
        return cv2.matchTemplate(previous, middle, cv2.TM_CCOEFF_NORMED).max() < LEAST_LIKENESS


def _correlation(*pictures: np.ndarray) -> float:
    """What `matchTemplate` gives without a shift, in a tenth of the time."""
    a, b = (cv2.subtract(x, np.array(cv2.mean(x)), dtype=cv2.CV_32F).ravel() for x in pictures)
    return float(a @ b / np.sqrt((a @ a) * (b @ b)))
