"""The Volleyball data set (Ibrahim et al. 2016), with the balls of Perez et al. 2022."""

import re
from collections.abc import Iterator
from pathlib import Path

from jointgaze_engines.errors import EngineError
from jointgaze_engines.labels import Label
from jointgaze_engines.layouts import files

MARK = "[0-9]*/annotations.txt"
BALLS = "volleyball_ball_annotation"
TEST_VIDEOS = {4, 5, 9, 11, 14, 20, 21, 25, 29, 34, 35, 37, 43, 44, 45, 47}
VIDEOS = {"train": set(range(55)) - TEST_VIDEOS, "test": TEST_VIDEOS}  # train takes validation too
LEAD = 20  # a clip's frames before the one that it is named after


def read(root: Path, split: files.Split) -> tuple[list[Label], Path]:
    folder = files.find(root, MARK) or root
    parent = files.find(root, f"{BALLS}/[0-9]*")
    if parent is None:
        raise EngineError(
            f"{root} has no {BALLS}/<video>/<clip>.txt; that is a separate download, and the "
            "folder to give is the one that holds both it and videos/"
        )
    labels: list[Label] = []
    for video in sorted(VIDEOS[split]):
        if (folder / str(video)).is_dir():
            for key in _key_frames(folder / str(video) / "annotations.txt"):
                labels += _read_clip(parent / BALLS, folder, video, key)
    return labels, folder


def _key_frames(path: Path) -> list[int]:
    keys = set()
    for number, line in files.lines(path):
        with files.at_line(path, number):
            if not (match := re.match(r"(\d+)\.jpg\b", line)):
                raise ValueError(f"expected <frame>.jpg first, got {line[:40]!r}")
            if not (clip := path.parent / match[1]).is_dir():
                raise ValueError(f"{clip} does not exist")
            keys.add(int(match[1]))
    return sorted(keys)


def _read_clip(balls: Path, folder: Path, video: int, key: int) -> Iterator[Label]:
    clip = f"{video}/{key}"
    path = balls / f"{clip}.txt"
    present = {f"{clip}/{file.name}" for file in (folder / clip).iterdir()}
    if not (rows := files.lines(path)):
        raise EngineError(f"{path} is empty; expected a line for each frame")
    for index, (number, line) in enumerate(rows):
        with files.at_line(path, index + 1):
            fields = line.split() if number == index + 1 else []  # a gap would shift the frames
            if len(fields) != 2:
                raise ValueError(f"expected the ball's x and y, got {len(fields)} values")
            x, y = files.numbers(fields)
            image, nearer, farther = (f"{clip}/{key - LEAD + index - n}.jpg" for n in range(3))
            if image not in present:
                raise ValueError(f"{folder / image} does not exist")
            if index == 0:
                width, height = files.picture_size(folder / image)
        seen = (x, y) != (0, 0) and 0 <= x <= width and 0 <= y <= height
        yield Label(
            image=image,
            clip=clip,
            index=index,
            width=width,
            height=height,
            scene="sports",
            ball=(x / width, y / height) if seen else None,
            earlier=(nearer, farther) if index >= 2 else None,
        )
