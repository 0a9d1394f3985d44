"""Labelled photos: decoding, the validation split and photometric jitter."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from jointgaze_engines.errors import EngineError
from jointgaze_engines.labels import Label, PersonLabel, read_labels
from jointgaze_engines.pictures import Floats, Image, Pyramid, head_circles

LONGEST_SIDE = 800  # photos stay in memory, at this size at most
VALIDATION_SHARE = 0.08


@dataclass(frozen=True)
class Photo:
    path: Path
    label: Label

    @property
    def people(self) -> list[PersonLabel]:
        return self.label.people

    @property
    def has_gaze(self) -> bool:
        """False for sets that label only heads or balls."""
        return bool(self.people) and all(person.is_complete for person in self.people)

    @property
    def held_out(self) -> bool:
        return zlib.crc32(str(self.label.image).encode()) / 2**32 < VALIDATION_SHARE

    @cached_property
    def size(self) -> tuple[int, int]:
        width, height = self.label.width, self.label.height
        scale = min(1.0, LONGEST_SIDE / max(width, height))
        return round(width * scale), round(height * scale)

    @cached_property
    def heads_xyxy(self) -> Floats:
        return np.array([person.head for person in self.people], np.float32).reshape(-1, 4)

    @cached_property
    def circles(self) -> Floats:
        return head_circles(self.heads_xyxy, *self.size)

    @cached_property
    def picture(self) -> Pyramid:
        return self.read()

    def read(self) -> Pyramid:
        """Decode the photo without keeping it."""
        flags = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
        image = cv2.imdecode(np.fromfile(self.path, np.uint8), flags)
        if image is None:
            raise EngineError(f"{self.path} is not a picture")
        return Pyramid(Pyramid(np.asarray(image)).resized(*self.size))


def read_photos(labels: Path, folder: Path) -> list[Photo]:
    photos = [Photo(folder / label.file, label) for label in read_labels(labels)]
    for photo in photos:
        if photo.label.video:
            raise EngineError(f"{labels} labels a video; training takes photos")
        if not photo.path.is_file():
            raise EngineError(f"{photo.path}, which {labels} names, does not exist")
    if not any(photo.has_gaze and not photo.held_out for photo in photos):
        raise EngineError(
            f"{labels} has too few photos with everyone's state, action and toward_camera"
        )
    return photos


def jitter_colour(image: Image, rng: np.random.Generator) -> Image:
    """Random saturation, contrast, brightness and white balance."""
    saturation = 0.0 if rng.random() < 0.05 else rng.uniform(0.6, 1.3)
    mix = saturation * np.eye(3) + (1 - saturation) * np.array([[0.114, 0.587, 0.299]])
    gain = rng.uniform(0.65, 1.3) * rng.uniform(0.92, 1.08, (3, 1))
    offset = np.full((3, 1), rng.uniform(-25, 25))
    return np.asarray(cv2.transform(image, np.hstack([mix * gain, offset])))


def jitter_sharpness(image: Image, rng: np.random.Generator, least: float) -> Image:
    """Lose detail as a distant or moving subject does, keeping at worst `least` of each side."""
    height, width = image.shape[:2]
    kept = np.clip(rng.uniform(least, 1.0) * rng.uniform(0.8, 1.2, 2), least, 1.0)
    small = Pyramid(image).resized(round(width * kept[0]), round(height * kept[1]))
    return np.asarray(cv2.resize(small, (width, height)))
