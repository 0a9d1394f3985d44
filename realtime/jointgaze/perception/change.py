"""Keeps the last few frames, to show the detector what has moved."""

import numpy as np

from jointgaze_engines import motion
from jointgaze_engines.pictures import Image

STEP_SECONDS = 0.028  # the detector learnt at 25 and 30 frames a second, so faster video is thinned


class Change:
    def __init__(self) -> None:
        self._sketch: Image | None = None
        # Newest first: a frame's time, its picture, and the camera's move since then.
        self._earlier: list[tuple[float, Image, np.ndarray]] = []

    def update(self, image: Image, time: float) -> Image | None:
        """The frame's `motion.motion`, or None if nothing came before it."""
        before, sketch = self._sketch, motion.sketch(image)
        self._sketch, earlier = sketch, []
        if before is not None and before.shape == sketch.shape:
            move = motion.camera_move(before, sketch)
            earlier = [(then, old, move @ since) for then, old, since in self._earlier]
        old_enough = [entry for entry in earlier if time - entry[0] >= STEP_SECONDS][:2] or earlier[
            :1
        ]
        fresh = not earlier or time - earlier[0][0] >= STEP_SECONDS
        self._earlier = [(time, image, np.eye(3)), *earlier[:2]] if fresh else earlier
        if not old_enough:
            return None
        aligned = [motion.aligned(old, since) for _, old, since in old_enough]
        return motion.motion(image, [aligned[0], aligned[-1]])
