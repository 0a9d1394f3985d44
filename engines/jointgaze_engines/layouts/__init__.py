"""Reads our label files, and public data sets as they are published. See docs/datasets.md."""

from pathlib import Path

from jointgaze_engines.errors import EngineError
from jointgaze_engines.labels import Label, read_labels
from jointgaze_engines.layouts import gazefollow, videocoatt, volleyball
from jointgaze_engines.layouts.files import Split, find

__all__ = ["Split", "read_dataset"]

LAYOUTS = {
    "GazeFollow": (gazefollow.MARK, gazefollow.read),
    "VideoCoAtt": (videocoatt.MARK, videocoatt.read),
    "Volleyball": (volleyball.MARK, volleyball.read),
}
EXPECTED = (
    "expected a JSON lines file (.jsonl, .jsonl.gz), a GazeFollow annotation file (.txt), or the "
    "folder of GazeFollow (<split>_annotations_release.txt), VideoCoAtt "
    "(annotations/<split>/<video>.txt) or Volleyball (videos/<video>/annotations.txt)"
)


def read_dataset(path: Path, split: Split) -> tuple[list[Label], Path]:
    """The labels, and the folder that their pictures' paths start from.

    `split` applies to a folder; a file is read whole. Each clip's frames come together, in order.
    """
    try:
        labels, folder = _read_folder(path, split) if path.is_dir() else _read_file(path)
    except OSError as error:
        raise EngineError(f"cannot read {error.filename or path}: {error.strerror}") from None
    if not labels:
        part = f" for the {split} split" if path.is_dir() else ""
        raise EngineError(f"{path} holds no labels{part}")
    return labels, folder


def _read_file(path: Path) -> tuple[list[Label], Path]:
    name = path.name.lower()
    if not path.exists():
        raise EngineError(f"{path} does not exist; {EXPECTED}")
    if name.endswith(".txt"):
        return gazefollow.read_file(path), path.parent
    if name.endswith((".jsonl", ".ndjson", ".json", ".gz")) and not name.endswith(".tar.gz"):
        return read_labels(path), path.parent
    raise EngineError(f"{path} is not a data set; {EXPECTED}")


def _read_folder(root: Path, split: Split) -> tuple[list[Label], Path]:
    found = {name: read for name, (mark, read) in LAYOUTS.items() if find(root, mark)}
    if not found:
        raise EngineError(f"{root} is not a data set; {EXPECTED}")
    if len(found) > 1:
        raise EngineError(f"{root} holds {' and '.join(found)}; give the folder of one of them")
    (read,) = found.values()
    return read(root, split)
