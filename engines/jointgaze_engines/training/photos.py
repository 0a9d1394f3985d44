"""Labelled photos: decoding, the validation split and photometric jitter."""

import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import psutil

from jointgaze_engines import motion
from jointgaze_engines.errors import EngineError
from jointgaze_engines.labels import Label, PersonLabel
from jointgaze_engines.pictures import Floats, Image, Pyramid, head_circles

LONGEST_SIDE = {"room": 800, "sports": 1280}
VALIDATION_SHARE = 0.08
MEMORY_SHARE = 0.4  # of what is free, for decoded photos; the rest are decoded when drawn


@dataclass(eq=False)
class Photo:
    folder: Path
    label: Label
    _kept: list[Image] = field(default_factory=list)

    @property
    def people(self) -> list[PersonLabel]:
        return self.label.people

    @cached_property
    def has_gaze(self) -> bool:
        """False for sets that label only heads or balls."""
        return any(person.state or person.gaze_point for person in self.people)

    @property
    def held_out(self) -> bool:
        """Frames of one video are too alike to be split, so they go together."""
        name = self.label.clip.partition("/")[0] if self.label.clip else str(self.label.image)
        return zlib.crc32(name.encode()) / 2**32 < VALIDATION_SHARE

    @cached_property
    def size(self) -> tuple[int, int]:
        width, height = self.label.width, self.label.height
        scale = min(1.0, LONGEST_SIDE[self.label.scene] / max(width, height))
        return round(width * scale), round(height * scale)

    @cached_property
    def heads_xyxy(self) -> Floats:
        return np.array([person.head for person in self.people], np.float32).reshape(-1, 4)

    @cached_property
    def circles(self) -> Floats:
        return head_circles(self.heads_xyxy, *self.size)

    @cached_property
    def balls(self) -> Floats:
        watched = {p.point for p in self.people if p.target == "ball" and p.point}
        labelled = self.label.balls or filter(None, [self.label.ball])
        return np.array([*labelled] or sorted(watched), np.float32).reshape(-1, 2)

    @property
    def picture(self) -> Pyramid:
        return Pyramid(self._kept[0] if self._kept else self._read(self.label.image))

    @property
    def frames(self) -> list[Image]:
        """The photo, then the frames before it, if any, aligned with it."""
        if self._kept:
            return self._kept
        image, *earlier = map(self._read, [self.label.image, *(self.label.earlier or ())])
        moves = [motion.camera_move(motion.sketch(old), motion.sketch(image)) for old in earlier]
        return [image, *map(motion.aligned, earlier, moves)]

    def keep(self) -> None:
        self._kept = self.frames

    def _read(self, name: str | None) -> Image:
        path = self.folder / self.label.source / str(name)
        flags = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
        image = cv2.imdecode(np.fromfile(path, np.uint8), flags)
        if image is None:
            raise EngineError(f"{path} is not a picture")
        return Pyramid(np.asarray(image)).resized(*self.size)


def open_photos(labels: Sequence[Label], folder: Path) -> list[Photo]:
    for label in labels:
        if label.video:
            raise EngineError(f"{label.video} is a video; training takes photos")
        for name in (label.image, *(label.earlier or ())):
            if not (path := folder / label.source / str(name)).is_file():
                raise EngineError(f"{path}, which the labels name, does not exist")
    photos = [Photo(folder, label) for label in labels]
    sizes = np.cumsum([np.prod(p.size) * (9 if p.label.earlier else 3) for p in photos])
    fitting = np.searchsorted(sizes, MEMORY_SHARE * psutil.virtual_memory().available)
    with ThreadPoolExecutor() as pool:
        list(pool.map(Photo.keep, photos[:fitting]))
    return photos


class Lottery:
    """Draws indexes in proportion to their shares."""

    def __init__(self, shares: Sequence[float] | np.ndarray) -> None:
        self._limits = np.cumsum(shares) / np.sum(shares)

    def draw(self, rng: np.random.Generator, count: int) -> list[int]:
        return np.searchsorted(self._limits[:-1], rng.random(count), side="right").tolist()


def random_tint(rng: np.random.Generator) -> np.ndarray:
    """Saturation, contrast, brightness and white balance, as a matrix for `cv2.transform`."""
    saturation = 0.0 if rng.random() < 0.05 else rng.uniform(0.6, 1.3)
    mix = saturation * np.eye(3) + (1 - saturation) * np.array([[0.114, 0.587, 0.299]])
    gain = rng.uniform(0.65, 1.3) * rng.uniform(0.92, 1.08, (3, 1))
    return np.hstack([mix * gain, np.full((3, 1), rng.uniform(-25, 25))])


def jitter_colour(image: Image, rng: np.random.Generator) -> Image:
    return np.asarray(cv2.transform(image, random_tint(rng)))


def jitter_sharpness(image: Image, rng: np.random.Generator, least: float) -> Image:
    """Lose detail as a distant or moving subject does, keeping at worst `least` of each side."""
    height, width = image.shape[:2]
    kept = np.clip(rng.uniform(least, 1.0) * rng.uniform(0.8, 1.2, 2), least, 1.0)
    small = Pyramid(image).resized(round(width * kept[0]), round(height * kept[1]))
    return np.asarray(cv2.resize(small, (width, height)))
