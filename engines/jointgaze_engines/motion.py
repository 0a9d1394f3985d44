"""What moved in a picture, apart from the camera: the same in training and in use."""

from collections.abc import Sequence

import cv2
import numpy as np

from jointgaze_engines.pictures import Image, Pyramid

SHRINK = 2  # the camera's move is measured on a picture this many times smaller
STILL_PIXELS = 0.3
LATTICE = (12, 7)


def sketch(image: Image) -> Image:
    """The small grey picture that `camera_move` compares."""
    height, width = image.shape[:2]
    small = Pyramid(image).resized(width // SHRINK, height // SHRINK)
    return np.asarray(cv2.cvtColor(small, cv2.COLOR_BGR2GRAY))


def camera_move(before: Image, after: Image) -> np.ndarray:
    """The pan, zoom and roll between two sketches, as a 3x3 matrix in the pictures' pixels."""
    across, down = (
        (np.arange(count, dtype=np.float32) + 0.5) / count * side
        for count, side in zip(LATTICE, before.shape[::-1], strict=True)
    )
    starts = np.stack(np.meshgrid(across, down), axis=-1).reshape(-1, 2)
    ends, status, _ = cv2.calcOpticalFlowPyrLK(
        before, after, starts, starts.copy(), winSize=(15, 15)
    )
    found = np.asarray(status[:, 0] > 0, bool)
    move = np.eye(3)
    if found.sum() >= 6:
        fitted, _ = cv2.estimateAffinePartial2D(
            starts[found] * SHRINK, ends[found] * SHRINK, ransacReprojThreshold=1.0
        )
        if fitted is not None:
            move[:2] = fitted
    return move


def aligned(image: Image, move: np.ndarray) -> Image:
    """An earlier picture as the camera would frame it now."""
    size = image.shape[1::-1]
    if (np.abs(move - np.eye(3)) @ (*size, 1)).max() < STILL_PIXELS:
        return image
    return np.asarray(cv2.warpAffine(image, move[:2], size, borderMode=cv2.BORDER_REPLICATE))


def motion(image: Image, earlier: Sequence[Image]) -> Image:
    """(H, W, 2): the change since the last of two aligned pictures, and the change since both.

    The second leaves out the place that a ball has just left.
    """
    last, first = (cv2.cvtColor(cv2.absdiff(image, old), cv2.COLOR_BGR2GRAY) for old in earlier)
    return np.asarray(cv2.merge([last, cv2.min(last, first)]))
