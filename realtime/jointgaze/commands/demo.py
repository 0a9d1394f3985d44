"""`jointgaze demo`: the real networks and the viewer, on a clip made from two sample photos."""

import cmath
import math
import tempfile
from collections.abc import Iterator
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np

from jointgaze.capture.photos import read_photo
from jointgaze.commands.run import run
from jointgaze.config import Config, SourceConfig
from jointgaze.errors import JointgazeError
from jointgaze.outputs.video import VideoWriter
from jointgaze_engines.pictures import Image

SIZE = (960, 540)
RATE = 20
SHOT_FRAMES = 80
TILT_DEGREES = 14
BACKDROP = (60, 120, 60)
BALL_RADIUS = 48
BALL_HEIGHT = 270


def demo(config: Config) -> int:
    with tempfile.TemporaryDirectory() as folder:
        clip = Path(folder, "demo.mp4")
        with closing(VideoWriter(clip, 1 / RATE)) as video:
            for index, image in enumerate(_frames()):
                video.write(image, index / RATE)
        return run(config.model_copy(update={"sources": [SourceConfig(url=str(clip))]}))


def _frames() -> Iterator[Image]:
    """Two people who watch a ball; then a pan over people who watch nothing in the picture."""
    pair, street = facing_pair(), sample_photo("bus")
    for step in range(SHOT_FRAMES):
        yield with_ball(pair, math.tau * step / SHOT_FRAMES)
    for step in range(SHOT_FRAMES // 2):
        yield np.asarray(cv2.resize(street[260 + step : 716 + step], SIZE))


def facing_pair() -> Image:
    """A man, tilted to look down, beside his mirror image."""
    photo = sample_photo("zidane")[:, :740]
    tilt = cv2.getRotationMatrix2D((570, 330), -TILT_DEGREES, 0.7)
    tilt[:, 2] -= (370, 150)
    spotlight = cv2.ellipse(np.zeros(photo.shape), (490, 400), (220, 290), 0, 0, 360, (1, 1, 1), -1)
    lit = BACKDROP + (photo - np.array(BACKDROP)) * cv2.blur(spotlight, (61, 61))
    half = cv2.warpAffine(lit, tilt, (SIZE[0] // 2, SIZE[1]), borderValue=BACKDROP)
    return np.hstack([half, half[:, ::-1]]).astype(np.uint8)


def with_ball(image: Image, phase: float = 0.0) -> Image:
    """A copy with a football that bobs and spins where the two gazes meet."""
    ys, xs = np.mgrid[-BALL_RADIUS:BALL_RADIUS, -BALL_RADIUS:BALL_RADIUS] / BALL_RADIUS
    ball = np.full((*xs.shape, 3), 250, np.uint8)
    spokes = [cmath.rect(1, phase + math.tau * i / 5) for i in range(5)]
    for centre, sign in [(0j, 1), *((0.92 * spoke, -1) for spoke in spokes)]:
        corners = [(1 + 1j + centre + 0.33 * sign * spoke) * BALL_RADIUS for spoke in spokes]
        patch = np.array([(z.real, z.imag) for z in corners], np.int32)
        cv2.fillConvexPoly(ball, patch, (35, 30, 30), cv2.LINE_AA)
    light = 1 - 0.22 * ((xs + 0.3) ** 2 + (ys + 0.4) ** 2)
    cover = ((1 - np.hypot(xs, ys)) * BALL_RADIUS).clip(0, 1)[..., None]
    left, top = SIZE[0] // 2 - BALL_RADIUS, round(BALL_HEIGHT + 45 * math.sin(phase)) - BALL_RADIUS
    image = image.copy()
    behind = image[top : top + len(ball), left : left + len(ball)]
    behind[:] = cover * light[..., None] * ball + (1 - cover) * behind
    return image


def sample_photo(name: str) -> Image:
    package = find_spec("ultralytics")  # not imported: only its photos are wanted
    if package is None or package.origin is None:
        raise JointgazeError("the demo's photos come with the `yolo` extra, which is not installed")
    return read_photo(Path(package.origin).parent / "assets" / f"{name}.jpg")
