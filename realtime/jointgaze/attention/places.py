"""The parts of a source's picture that the user has named, or wants left out."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from jointgaze.config import Place
from jointgaze.messages import Point
from jointgaze_engines.inference import Detections
from jointgaze_engines.pictures import Floats


def zone_at(place: Place, point: Point) -> str | None:
    """The first zone that holds the point."""
    return next((zone.name for zone in place.zones if _holds(zone.polygon, point)), None)


def without_ignored(place: Place, found: Detections) -> Detections:
    """Heads and balls whose centres are in an ignored region lose their score."""
    if not place.ignore:
        return found

    def kept(centres: Floats) -> NDArray[np.bool_]:
        return np.array([not any(_holds(p, c) for p in place.ignore) for c in centres.tolist()])

    balls = found.balls.copy()
    balls[:, 2] *= kept(balls[:, :2])
    scores = found.scores * kept((found.xyxy[:, :2] + found.xyxy[:, 2:]) / 2)
    return Detections(found.xyxy, scores.astype(np.float32), balls)


def _holds(polygon: Sequence[Point], point: Sequence[float]) -> bool:
    return cv2.pointPolygonTest(np.array(polygon, np.float32), point, measureDist=False) >= 0
