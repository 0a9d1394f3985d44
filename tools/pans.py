"""Turn labelled photos into one video of 2 s pans, to measure episodes with `jointgaze eval`.

usage: python tools/pans.py LABELS.jsonl OUT

OUT receives pans.mp4, every.jsonl with a label for each frame, and settled.jsonl with those of
each pan's second half.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

import clips
from jointgaze.capture.photos import read_photo
from jointgaze_engines.labels import Label, read_labels
from jointgaze_engines.pictures import Image

SIZE = np.array([800, 600])
RATE = 15
FRAMES = 2 * RATE
TRAVEL = 0.06  # of the frame's width


def pan(label: Label, photo: Image, first: int) -> Iterator[tuple[Image, Label]]:
    """The whole photo stays in view, between black bars, so that its labels still hold."""
    shape = np.array([label.width, label.height])
    size = (shape * (SIZE * (1 - TRAVEL, 1) / shape).min()).round()
    photo = cv2.resize(photo, size.astype(int).tolist(), interpolation=cv2.INTER_CUBIC)
    for step in range(FRAMES):
        corner = (SIZE - size) / 2 + (TRAVEL * SIZE[0] * (step / FRAMES - 0.5), 0)

        def move(values: tuple[float, ...], corner: np.ndarray = corner) -> tuple[float, ...]:
            return tuple(((np.reshape(values, (-1, 2)) * size + corner) / SIZE).ravel().tolist())

        moved = label.model_copy(deep=True)
        moved.image, moved.video, moved.index = None, "pans.mp4", first + step
        moved.clip = label.image  # so that two pans never make one episode
        moved.width, moved.height = SIZE.tolist()
        for person in moved.people:
            person.head, person.point = move(person.head), person.point and move(person.point)
        for group in moved.groups or ():
            group.point = move(group.point)
        yield cv2.warpAffine(photo, np.column_stack([np.eye(2), corner]), SIZE.tolist()), moved


def main(path: Path, out: Path) -> None:
    labels = []

    def frames() -> Iterator[Image]:
        for label in read_labels(path):
            for image, moved in pan(label, read_photo(path.parent / label.file), len(labels)):
                labels.append(moved)
                yield image

    out.mkdir(parents=True, exist_ok=True)
    clips.write(out / "pans.mp4", frames(), RATE)
    for name, first in (("every", 0), ("settled", RATE)):
        kept = (
            x.model_dump_json(exclude_none=True) + "\n" for x in labels if x.index % FRAMES >= first
        )
        (out / f"{name}.jsonl").write_text("".join(kept), encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
