"""Notices a change of shot, after which nothing earlier says anything about the picture."""

import cv2
import numpy as np

from jointgaze_engines.pictures import Pyramid

THUMBNAIL = (48, 27)
MARGIN = (12, 6)  # the largest pan from one frame to the next, in the thumbnail's pixels
LEAST_LIKENESS = 0.55
BLANK_DEVIATION = 4.0


class CutDetector:
    """Compares by correlation, which a flash leaves alone, at every shift that a pan could make."""

    def __init__(self) -> None:
        self._previous: np.ndarray | None = None

    def update(self, picture: Pyramid) -> bool:
        thumbnail = picture.resized(*THUMBNAIL)
        if thumbnail.std((0, 1)).max() < BLANK_DEVIATION:
            return False  # black or white: judge by what follows
        previous, self._previous = self._previous, thumbnail
        if previous is None:
            return False
        middle = thumbnail[MARGIN[1] : -MARGIN[1], MARGIN[0] : -MARGIN[0]]
        # The whole picture goes first, as someone close may fill the middle and move fast.
        return all(
            cv2.matchTemplate(previous, part, cv2.TM_CCOEFF_NORMED).max() < LEAST_LIKENESS
            for part in (thumbnail, middle)
        )
