"""Reads photos, upright."""

import warnings
from pathlib import Path

import cv2
import numpy as np
from PIL import Image as Pillow

from jointgaze.capture.frame import MAX_PIXELS, check_size
from jointgaze.errors import JointgazeError
from jointgaze_engines.pictures import Image

SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".avif"}


def is_photo(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def photos_in(folder: Path) -> list[Path]:
    """In order of name, without hidden files such as the ._ companions that macOS writes."""
    return sorted(p for p in folder.iterdir() if is_photo(p) and p.is_file() and p.name[0] != ".")


def read_photo(path: Path) -> Image:
    try:
        with warnings.catch_warnings(action="ignore"), Pillow.open(path) as header:
            check_size(str(path), *header.size)
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
    except Pillow.DecompressionBombError:
        raise JointgazeError(
            f"{path} is over the limit of {MAX_PIXELS // 10**6} megapixels"
        ) from None
    except OSError as error:
        if error.strerror:
            raise JointgazeError(f"cannot read {path}: {error.strerror}") from None
        image = None
    if image is None:
        raise JointgazeError(f"{path} is not a photo, or is damaged")
    return np.asarray(image)
