"""VideoCoAtt (Fan et al. 2018): what groups look at together, in television shows."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from jointgaze_engines.errors import EngineError
from jointgaze_engines.labels import GroupLabel, Label, PersonLabel
from jointgaze_engines.layouts import files

MARK = "annotations/t*/[0-9]*.txt"
PARTS = {"train": ("train", "validate", "val"), "test": ("test",)}
FRAME_NAME = re.compile(r"(\d+)_\d+\.jpg")


def read(root: Path, split: files.Split) -> tuple[list[Label], Path]:
    annotations = (files.find(root, MARK) or root) / "annotations"
    for name in ("images_nk", "images"):
        if parent := files.find(root, f"{name}/t*/[0-9]*"):
            folder = parent / name
            break
    else:
        raise EngineError(f"{root} has no images/<split>/<video>/ or images_nk/<split>/<video>/")
    labels: list[Label] = []
    for part in PARTS[split]:
        found = [*annotations.glob(f"{part}/*.txt"), *folder.glob(f"{part}/*/")]
        for video in sorted({path.stem for path in found if path.stem.isdecimal()}, key=int):
            labels += _read_video(annotations / part / f"{video}.txt", folder, f"{part}/{video}")
    return labels, folder


def _read_video(path: Path, folder: Path, video: str) -> Iterator[Label]:
    matches = (FRAME_NAME.fullmatch(file.name) for file in (folder / video).iterdir())
    names = {int(match[1]): match[0] for match in matches if match}
    if not names:
        raise EngineError(f"{folder / video} has no pictures named <frame>_<video>.jpg")
    last = max(names)
    groups = defaultdict(list)
    for number, line in files.lines(path):
        with files.at_line(path, number):
            row = files.numbers(line.split())
            if len(row) < 6 or len(row) % 4 != 2:
                raise ValueError(f"expected an id, a frame and boxes of 4, got {len(row)} numbers")
            # The authors' code counts lines' frames from 0 and pictures from 1. Other loaders
            # count both from 1, so a line that is one past the end is let through.
            frame = int(row[1]) + 1
            if frame not in names and frame != last + 1:
                raise ValueError(f"{folder / video}/{frame:05}_{path.stem}.jpg does not exist")
            groups[frame].append((number, row[2:]))
    for frame, name in sorted(names.items()):
        if frame - 1 not in names:
            first = frame
            try:
                width, height = files.picture_size(folder / video / name)
            except ValueError as error:
                raise EngineError(str(error)) from None
        label = Label(
            image=f"{video}/{name}",
            clip=f"{video}/{first}",
            index=frame - first,
            width=width,
            height=height,
        )
        label.groups = []
        for number, boxes in groups.get(frame, ()):
            with files.at_line(path, number):
                label.groups.append(_group(boxes, label))
        yield label


def _group(boxes: list[float], label: Label) -> GroupLabel:
    """From the target's box and then its members' heads, which join `label.people`."""
    point = (boxes[0] + boxes[2]) / 2 / label.width, (boxes[1] + boxes[3]) / 2 / label.height
    if not all(-1 <= value <= 2 for value in point):
        raise ValueError(f"the target is far outside the {label.width}x{label.height} picture")
    members = set()
    for start in range(4, len(boxes), 4):
        if head := files.head_box(boxes[start : start + 4], label.width, label.height):
            if all(person.head != head for person in label.people):
                fields = {"head": head, "state": "inside", "point": point}
                label.people.append(PersonLabel.model_validate(fields))
            members.add([person.head for person in label.people].index(head))
    return GroupLabel(point=point, members=sorted(members))
