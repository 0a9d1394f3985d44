"""Makes video out of photos, since real video is scarce: people stir, and blurred balls fly by."""

import math

import cv2
import numpy as np

from jointgaze_engines import motion, spec
from jointgaze_engines.networks.detector import BALL, STRIDE
from jointgaze_engines.pictures import Floats, Image
from jointgaze_engines.training import mosaics
from jointgaze_engines.training.mosaics import Tile
from jointgaze_engines.training.photos import Photo

# BGR panels of common balls: volleyballs, footballs, a basketball, and tennis and plain ones.
PALETTES = (
    ((40, 200, 230), (40, 200, 230), (120, 50, 30)),
    ((70, 190, 210), (60, 40, 40), (70, 190, 210)),
    ((235, 235, 235), (60, 200, 235), (140, 60, 30)),
    ((235, 235, 235), (50, 50, 200), (70, 140, 40)),
    ((240, 240, 240), (240, 240, 240), (40, 40, 40)),
    ((35, 85, 190), (45, 100, 205), (25, 55, 130)),
    ((70, 230, 205),) * 3,
    ((245, 245, 245),) * 3,
)
DIAMETERS = (6.0, 26.0)  # pixels
SPEEDS = (1.0, 45.0)  # pixels a frame


def moving_tile(photo: Photo, columns: int, rows: int, rng: np.random.Generator) -> Tile:
    """A tile and the two frames before it, at the scale of a wide shot."""
    scale = math.sqrt(spec.FAST.sports_pixels / math.prod(photo.size)) * rng.uniform(0.75, 1.6)
    if len(photo.circles) and not photo.label.earlier:
        scale = min(scale, rng.uniform(10, 40) / float(np.median(photo.circles[:, 2])))
        scale = max(scale, 0.9 * STRIDE * min(columns / photo.size[0], rows / photo.size[1]))
    frames, target = mosaics.cut_tile(photo, photo.frames, scale, columns, rows, rng)
    target[mosaics.BALL_KNOWN] = 1
    if len(frames) == 1:
        frames += _stirred(frames[0], target[mosaics.BODIES], rng)
        target[mosaics.BALL_KNOWN] = target[BALL] < 0.01  # the photo's own ball is not in flight
    return frames, target


def with_flights(tile: Tile, rng: np.random.Generator) -> tuple[Image, Image, Floats]:
    """Fly balls over the frames; give the picture, its motion and its target."""
    frames, target = tile
    for _ in range(rng.integers(1, 5)):
        place = rng.random(2) * frames[0].shape[1::-1]
        speed = math.exp(rng.uniform(*np.log(SPEEDS))) if rng.random() < 0.6 else rng.uniform(4, 20)
        heading = rng.uniform(0, math.tau)
        step = speed * np.array([math.cos(heading), math.sin(heading)])
        if rng.random() < 0.15:  # a spare ball, or a picture of one
            step *= 0
        else:
            mosaics.mark_ball(target, *place.tolist())
        ball = _Ball(rng)
        for frame in frames:
            ball.draw(frame, place, step, rng)
            place = place - step
            step = step + rng.normal(0, 0.1 * math.hypot(*step), 2)
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(45, 96))]
    image, *earlier = (
        np.asarray(cv2.imdecode(cv2.imencode(".jpg", frame, quality)[1], cv2.IMREAD_COLOR))
        for frame in frames
    )
    return image, motion.motion(image, earlier), target


def _stirred(image: Image, bodies: Floats, rng: np.random.Generator) -> list[Image]:
    """Two earlier frames: limbs and patches of crowd move, and the alignment is a little off."""
    height, width = image.shape[:2]

    def field(cell: int, channels: int) -> np.ndarray:
        coarse = rng.standard_normal((height // cell + 2, width // cell + 2, channels), np.float32)
        return np.asarray(cv2.resize(coarse, bodies.shape[::-1])).reshape(*bodies.shape, channels)

    restless = bodies.clip(max=25)[..., None] * rng.uniform(0.05, 0.35)
    restless = restless + (field(48, 1) > 1.0) * rng.uniform(0, 4)
    flow = field(int(rng.integers(12, 48)), 2) * restless + rng.normal(0, rng.uniform(0, 0.5), 2)
    flow = cv2.resize(flow.astype(np.float32), (width, height))
    flags = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
    return [
        np.asarray(cv2.remap(image, flow * age, None, flags, borderMode=cv2.BORDER_REPLICATE))
        for age in (1, 2)
    ]


class _Ball:
    def __init__(self, rng: np.random.Generator) -> None:
        self._radius = math.exp(rng.uniform(*np.log(DIAMETERS))) / 2
        colours = (
            PALETTES[rng.integers(len(PALETTES))]
            if rng.random() < 0.9
            else rng.integers(256, size=(3, 3))
        )
        self._colours = np.multiply(colours, rng.uniform(0.5, 1.05) * rng.uniform(0.9, 1.1, 3))
        self._panels = rng.normal(0, rng.uniform(1.5, 4), (3, 3))
        self._spin = rng.uniform(0, 1.5)
        self._shade = rng.uniform(0.1, 0.55)
        self._exposure = rng.uniform(0, 0.6)  # of the time between frames
        self._softness = rng.uniform(0.4, 1.1)

    def draw(
        self, frame: Image, place: np.ndarray, step: np.ndarray, rng: np.random.Generator
    ) -> None:
        smear = step * self._exposure
        reach = math.ceil(self._radius + np.abs(smear).max() / 2 + 3)
        left, top = (place.astype(int) - reach).tolist()
        y, x = np.indices((2 * reach + 1,) * 2, np.float32) + 0.5
        x, y = (x + left - place[0]) / self._radius, (y + top - place[1]) / self._radius
        squared = x * x + y * y
        surface = np.stack([x, y, np.sqrt((1 - squared).clip(0))], axis=-1)
        self._panels = self._panels + rng.normal(0, self._spin, (3, 3))
        colour = self._colours[np.sin(surface @ self._panels).argmax(-1)]
        colour *= (1 - self._shade * (y.clip(-1, 1) + 1) / 2)[..., None]
        cover = ((1 - np.sqrt(squared)) * self._radius + 0.5).clip(0, 1)[..., None]
        sprite: np.ndarray = np.concatenate([colour * cover, cover], axis=-1).astype(np.float32)

        half = math.ceil(np.abs(smear).max() / 2)
        streak = np.zeros((2 * half + 1,) * 2, np.float32)
        cv2.line(
            streak,
            *((half + way * smear / 2).round().astype(int).tolist() for way in (-1, 1)),
            [1.0],
        )  # type: ignore[call-overload]
        sprite = cv2.filter2D(sprite, -1, streak / streak.sum(), borderType=cv2.BORDER_CONSTANT)
        sprite = cv2.GaussianBlur(sprite, (5, 5), self._softness)

        under = frame[
            max(top, 0) : max(top + len(sprite), 0), max(left, 0) : max(left + len(sprite), 0)
        ]
        over = sprite[max(-top, 0) :, max(-left, 0) :][: under.shape[0], : under.shape[1]]
        under[:] = (under * (1 - over[..., 3:]) + over[..., :3]).clip(0, 255)
