"""GazeFollow (Recasens et al. 2015), in the extended release of Chong et al."""

import re
from pathlib import Path

from jointgaze_engines.errors import EngineError
from jointgaze_engines.labels import Label, PersonLabel
from jointgaze_engines.layouts import files

MARK = "t[re][as][it]*_annotations*.txt"  # train or test, of either release

# Before these come the picture, a row id, the body's box and the eyes; after them, the source.
GAZE, HEAD, FLAG = slice(8, 10), slice(10, 14), 14
INSIDE, OUTSIDE, UNUSABLE = 1, 0, -1
ORIGINAL_COLUMNS = (11, 12)


def read(root: Path, split: files.Split) -> tuple[list[Label], Path]:
    names = f"{split}_annotations_release.txt", f"{split}_annotations.txt"
    for name in names:
        if folder := files.find(root, name):
            return read_file(folder / name), folder
    raise EngineError(f"{root} has no {names[0]}")


def read_file(path: Path) -> list[Label]:
    rows = [(number, line.split(",")) for number, line in files.lines(path)]
    if rows and len(rows[0][1]) in ORIGINAL_COLUMNS:
        raise EngineError(
            f"{path} has the columns of the original GazeFollow, which has no head boxes; use the "
            "extended release (train_annotations_release.txt, test_annotations_release.txt)"
        )
    # The test file has no flag: every gaze in it is inside, and the source comes a column sooner.
    flagged = any(
        re.fullmatch(r"-?[01](\.0*)?", row[FLAG].strip()) for _, row in rows if row[FLAG:]
    )
    labels: dict[str, Label] = {}
    for number, row in rows:
        with files.at_line(path, number):
            _add(row, flagged, labels, path.parent)
    return [label for label in labels.values() if label.people]


def _add(row: list[str], flagged: bool, labels: dict[str, Label], folder: Path) -> None:
    if len(row) <= FLAG:
        raise ValueError(f"expected GazeFollow's {FLAG + 1} or more columns, got {len(row)}")
    (flag,) = files.numbers([row[FLAG]]) if flagged else [INSIDE]
    if flag == UNUSABLE:
        return
    if flag not in (INSIDE, OUTSIDE):
        raise ValueError(f"expected an in/out flag of 1, 0 or -1, got {row[FLAG]}")
    image = row[0]
    if image not in labels:
        width, height = files.picture_size(folder / image)
        labels[image] = Label(image=image, width=width, height=height)
    label = labels[image]
    x, y = files.numbers(row[GAZE])
    head = files.head_box(files.numbers(row[HEAD]), label.width, label.height)
    if head is None:
        return
    person = next((person for person in label.people if person.head == head), None)
    if person is None:
        person = PersonLabel.model_validate({"head": head, "state": "outside"})
        label.people.append(person)
    if flag == INSIDE:
        if not (-1 <= x <= 2 and -1 <= y <= 2):
            raise ValueError(f"expected a gaze point in 0..1, got {x:g}, {y:g}")
        person.state = "inside"
        if (x, y) != (-1, -1):  # stands for no point
            person.points.append((x, y))
