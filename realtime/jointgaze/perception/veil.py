"""Hides faces. It errs toward hiding too much, since one clear frame gives a person away."""

from collections import deque

import cv2
import numpy as np

from jointgaze_engines import spec
from jointgaze_engines.inference import Detections
from jointgaze_engines.pictures import Floats, Image

LEAST_SCORE = 0.1  # far below what counts as a head
HOLD_SECONDS = 0.4  # a head that the detector loses stays hidden where it was
MARGIN = 0.3  # of a head's size, on each side
HEAD_CELLS = 5  # what is left of a hidden head, on each side
PICTURE_CELLS = 64
EVERYTHING = np.array([[0, 0, 1, 1]], np.float32)


class Veil:
    def __init__(self) -> None:
        self._recent: deque[tuple[float, Floats]] = deque()

    def update(self, found: Detections, time: float, crowd: bool) -> Floats:
        """The boxes to hide. Where there may be more heads than were found, so is the rest."""
        boxes = found.xyxy[found.scores >= LEAST_SCORE]
        margins = MARGIN * (boxes[:, 2:] - boxes[:, :2])
        boxes = (boxes + np.hstack([-margins, margins])).clip(0, 1)
        if crowd or len(boxes) >= spec.HEAD_CANDIDATES:
            boxes = np.vstack([boxes, EVERYTHING])
        self._recent.append((time, boxes))
        while time - self._recent[0][0] > HOLD_SECONDS:
            self._recent.popleft()
        return np.vstack([old for _, old in self._recent])


def veiled(image: Image, boxes: Floats) -> Image:
    """A copy with the boxes blurred. Overlaps are blurred once, as a whole, to save time."""
    image, size = image.copy(), np.tile(image.shape[1::-1], 2)
    whole = (boxes == EVERYTHING).all(1)
    for left, top, right, bottom in _merged(boxes[~whole] * size):
        _blur(image[top:bottom, left:right], HEAD_CELLS)
    if whole.any():
        _blur(image, PICTURE_CELLS)
    return image


def _merged(boxes: np.ndarray) -> list[list[int]]:
    """Boxes that nearly coincide, as those of successive frames do, become one."""
    low, high = np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])
    merged, left = [], (high > low).all(1)
    while left.any():
        first = left.argmax()
        reach = (high[first] - low[first]) / 2
        near = left & ((abs(low - low[first]) <= reach) & (abs(high - high[first]) <= reach)).all(1)
        merged.append([*map(int, (*low[near].min(0), *high[near].max(0)))])
        left &= ~near
    return merged


def _blur(region: Image, cells: int) -> None:
    size = region.shape[1::-1]
    coarse = [max(1, round(cells * side / max(size))) for side in size]
    region[:] = cv2.resize(cv2.resize(region, coarse, interpolation=cv2.INTER_AREA), size)
