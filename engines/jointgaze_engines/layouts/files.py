"""What the layouts share: finding files, reading their lines and converting boxes."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from PIL import Image

from jointgaze_engines import spec
from jointgaze_engines.errors import EngineError

Split = Literal["train", "test"]
Box = tuple[float, float, float, float]

NESTING = 2  # folders that unpacking may have put around a set's own


def find(root: Path, pattern: str) -> Path | None:
    """The folder in which `pattern` matches: `root`, or else the nearest below it."""
    for depth in range(NESTING + 1):
        for folder in sorted(root.glob("*/" * depth)) if depth else [root]:
            parts = folder.relative_to(root).parts
            hidden = any(part.startswith((".", "__MACOSX")) for part in parts)
            if not hidden and any(folder.glob(pattern)):
                return folder
    return None


def lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, numbered from 1."""
    data = path.read_bytes()
    encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    # Columns that we do not read may be in any encoding.
    text = data.decode(encoding, errors="replace")
    return [(n, line.strip()) for n, line in enumerate(text.splitlines(), 1) if line.strip()]


@contextmanager
def at_line(path: Path, number: int) -> Iterator[None]:
    """Turns a ValueError into an EngineError that names the line."""
    try:
        yield
    except ValueError as error:
        raise EngineError(f"{path}, line {number}: {error}") from None


def numbers(fields: Sequence[str]) -> list[float]:
    try:
        values = [float(field) for field in fields]
    except ValueError:
        values = [math.nan]
    if not all(map(math.isfinite, values)):
        raise ValueError(f"expected numbers, got {' '.join(fields)[:80]!r}")
    return values


def picture_size(path: Path) -> tuple[int, int]:
    """Width and height, from the header alone."""
    try:
        with Image.open(path) as picture:
            return picture.size
    except FileNotFoundError:
        raise ValueError(f"{path} does not exist") from None
    except (OSError, Image.DecompressionBombError):
        raise ValueError(f"{path} cannot be read as a picture") from None


def head_box(xyxy_pixels: Sequence[float], width: int, height: int) -> Box | None:
    """Our box of the same centre and height, or None if it covers none of the picture."""
    x1, y1, x2, y2 = xyxy_pixels
    top, bottom = sorted((y1, y2))  # GazeFollow has boxes with their corners swapped
    x, half = (x1 + x2) / 2, (bottom - top) * spec.HEAD_ASPECT / 2
    corners = (x - half) / width, top / height, (x + half) / width, bottom / height
    left, top, right, bottom = (min(max(value, 0.0), 1.0) for value in corners)
    return (left, top, right, bottom) if left < right and top < bottom else None
