"""Turn a simulated pan-tilt head toward whatever people are looking at.

Its camera is a window on the demo's picture, so this needs the `yolo` extra.
"""

import cv2
import numpy as np

import jointgaze
from jointgaze.commands.demo import BACKDROP, facing_pair, with_ball

VIEW = np.array([1152, 648])  # pixels
FOCAL = 1000  # pixels
RATE = 15  # frames a second
GAIN = 0.3  # of the error that each frame corrects

world = cv2.copyMakeBorder(
    with_ball(facing_pair()), *[400] * 4, cv2.BORDER_CONSTANT, value=BACKDROP
)
angles = np.radians([7.0, -4.0])  # pan and tilt, from the ball


def camera() -> np.ndarray:
    centre = np.divide(world.shape[1::-1], 2) + FOCAL * np.tan(angles)
    return cv2.getRectSubPix(world, VIEW.tolist(), centre.tolist())


with jointgaze.Analyzer() as analyzer:
    for step in range(2 * RATE):
        result = analyzer.process(camera(), time=step / RATE)
        for event in result.events:
            if event.phase != "update":
                print(f"{event.time:.1f} s: {event.phase}: {event.caption}")
        if result.groups:
            offset = np.subtract(result.groups[0].point, 0.5) * VIEW
            angles += GAIN * np.arctan(offset / FOCAL)

print("pan {:.1f}, tilt {:.1f} degrees from the ball".format(*np.degrees(angles)))
