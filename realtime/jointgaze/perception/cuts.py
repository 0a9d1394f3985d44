"""Compares each frame with the last, to notice a change of shot or a turn of the camera."""

import cv2
import numpy as np

from jointgaze_engines.pictures import Floats, Image

THUMBNAIL = (64, 36)
PADDED = (48, 90)  # rows and columns, with room for the largest pan
MOST_PAN = 0.3  # of the picture, from one frame to the next
STILL_LIKENESS = 0.98  # of colours, unshifted, above which the camera has not turned
SAME_LIKENESS = 0.9  # and above which there was no cut
LEAST_LIKENESS = 0.33  # of detail, at the best shift
BLANK_DEVIATION = 4.0
NOISE = 0.01  # counts as detail in common, so that two plain pictures are alike


class CutDetector:
    """Correlates fine detail, which a flash leaves alone, at every shift that a pan could make."""

    def __init__(self) -> None:
        self._previous: np.ndarray | None = None
        self.pan: Floats | None = None  # how far the scene has just moved, in 0..1

    def update(self, image: Image) -> bool:
        sampled = cv2.resize(image, (2 * THUMBNAIL[0], 2 * THUMBNAIL[1]))  # reads few of its pixels
        thumbnail = cv2.resize(sampled, THUMBNAIL, interpolation=cv2.INTER_AREA)
        self.pan = None
        if cv2.meanStdDev(thumbnail)[1].max() < BLANK_DEVIATION:
            return False  # black or white: judge by what follows
        previous, self._previous = self._previous, thumbnail
        if previous is None:
            return False
        colours = _correlation(_centred(previous), _centred(thumbnail))
        if colours >= STILL_LIKENESS:
            return False
        likeness, shift = _best_shift(_detail(previous), _detail(thumbnail))
        if likeness >= LEAST_LIKENESS and shift.any():
            self.pan = (shift / THUMBNAIL).astype(np.float32)
        return colours < SAME_LIKENESS and likeness < LEAST_LIKENESS


def _centred(picture: np.ndarray) -> np.ndarray:
    return cv2.subtract(picture, np.array(cv2.mean(picture)), dtype=cv2.CV_32F)


def _detail(picture: np.ndarray) -> np.ndarray:
    """Edges, all of about one strength, so that a logo or a lamp cannot outweigh the rest."""
    grey = cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY).astype(np.float32)
    return np.tanh((grey - cv2.GaussianBlur(grey, (0, 0), 2)) / 4)


def _best_shift(before: np.ndarray, after: np.ndarray) -> tuple[float, np.ndarray]:
    spectrum = np.fft.rfft2(after, PADDED) * np.fft.rfft2(before, PADDED).conj()
    height, width = before.shape
    down, across = int(MOST_PAN * height), int(MOST_PAN * width)
    sums = np.roll(np.fft.irfft2(spectrum, PADDED), (down, across), (0, 1))
    *_, (x, y) = cv2.minMaxLoc(sums[: 2 * down + 1, : 2 * across + 1])
    x, y = x - across, y - down
    shared = (
        picture[max(dy, 0) : height + min(dy, 0), max(dx, 0) : width + min(dx, 0)]
        for picture, dx, dy in ((before, -x, -y), (after, x, y))
    )
    return _correlation(*shared), np.array([x, y])


def _correlation(*pictures: np.ndarray) -> float:
    a, b = (picture.ravel() for picture in pictures)
    floor = NOISE * len(a)
    return float((a @ b + floor) / np.sqrt((a @ a + floor) * (b @ b + floor)))
