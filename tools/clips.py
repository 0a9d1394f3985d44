"""Makes the benchmarks' clips from a given one."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np

from jointgaze.capture.container import Address
from jointgaze.capture.video import Video
from jointgaze.outputs.video import VideoWriter
from jointgaze_engines.pictures import Image

RATE = 30
HD = (1280, 720)


def read(clip: Path) -> list[Image]:
    with closing(Video(Address(f"file:{clip}", str(clip)))) as video:
        return [frame.image for frame in video.frames("")]


def to_and_fro(images: list[Image], count: int) -> list[Image]:
    """So many frames, without the cut that a loop would make."""
    both = images + images[-2:0:-1]
    return [both[index % len(both)] for index in range(count)]


def tiled(image: Image, across: int, down: int, size: tuple[int, int] = HD) -> Image:
    """Six copies of two people make twelve."""
    tiles = np.tile(image, (down, across, 1))
    return np.asarray(cv2.resize(tiles, size, interpolation=cv2.INTER_AREA))


def write(path: Path, images: Iterable[Image], rate: int = RATE) -> Path:
    with closing(VideoWriter(path, 1 / rate)) as video:
        for index, image in enumerate(images):
            video.write(image, index / rate)
    return path
