"""Lay out the training photos, and one label file for them, from clones of their repositories.

usage: python tools/gather_photos.py LABELS.jsonl.gz CLONES OUT

CLONES holds each repository of SOURCES under its name (the part after the slash). OUT receives
SOURCE/IMAGE for every photo, and labels.jsonl: the given labels, marked with their kind of scene,
plus the heads of SCUT-HEAD and the balls of two broadcast sets, which their authors labelled.
"""

import gzip
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

SOURCES = {
    "stanford40": ("Mehranai/stanford40_pose", "7346ba4d", "room"),
    "sports22": ("jurjsorinliviu/Sports-Type-Classifier", "44513762", "sports"),
    "flickr8k_224": ("RlNZLER/Image-Text-Matching", "56a15d91", "room"),
    "capy_sports": ("vnpq/CapyData_SportImageClassifier", "872ea98e", "sports"),
    "flickr8k_full": ("quantumnaan/sic_translator", "dca22ae3", "room"),
    "sports6": ("AKSYOA/NN-Sports-Image-Classification", "28799b11", "sports"),
    "basketball": ("Hari-Padmesh/Basketball_analysis", "ff22da0e", "sports"),
    "voc2012": ("aivyh123/voc2012", "fb24e532", "room"),
    "volleyball_broadcast": ("PythoneerSamurai/computer-vision-datasets", "fffd6b5b", "sports"),
    "volleyball_simple": ("mostafa-saad/deep-activity-rec", "1fb59ba0", "sports"),
    "scut_head": ("alexanderbaranof/test-for-image", "1519afa8", "room"),
}
BALL_SETS = {
    "basketball": "dataset/Basketball-Players-17",
    "volleyball_broadcast": "volleyball_ball_object_detection_dataset",
}
SCUT_STEP = 6  # its classroom frames repeat each other, and would outnumber every other head

Label = dict[str, Any]


class Clone:
    def __init__(self, clones: Path, source: str) -> None:
        repository, self.commit, _ = SOURCES[source]
        self.git = ["git", "-C", str(clones / repository.partition("/")[2])]

    def paths(self, folder: str) -> list[str]:
        command = [*self.git, "ls-tree", "-rz", "--name-only", self.commit, folder]
        return subprocess.check_output(command, text=True).split("\0")[:-1]

    def read(self, path: str) -> bytes:
        return subprocess.check_output([*self.git, "cat-file", "blob", f"{self.commit}:{path}"])


def scut_labels(clone: Clone) -> Iterator[Label]:
    for path in clone.paths("Annotations")[::SCUT_STEP]:
        root = ElementTree.fromstring(clone.read(path))
        width, height = (int(root.findtext(f"size/{side}", "0")) for side in ("width", "height"))
        if not width:
            continue
        people = []
        for box in root.iter("bndbox"):
            x1, y1, x2, y2 = (float(box.findtext(k, "")) for k in ("xmin", "ymin", "xmax", "ymax"))
            if x2 > x1 and y2 > y1:
                people.append({"head": [x1 / width, y1 / height, x2 / width, y2 / height]})
        image = f"JPEGImages/{Path(path).stem}.jpg"
        size = {"width": width, "height": height}
        yield {"source": "scut_head", "image": image, **size, "all_heads": True, "people": people}


def ball_labels(clone: Clone, source: str) -> Iterator[Label]:
    for image in clone.paths(BALL_SETS[source]):
        if "/images/" not in image:
            continue
        text = clone.read(image.replace("/images/", "/labels/").removesuffix(".jpg") + ".txt")
        rows = [line.split() for line in text.decode().splitlines()]
        balls = [[float(r[1]), float(r[2])] for r in rows if len(r) == 5 and r[0] == "0"]
        if balls:
            size = {"width": 1138, "height": 640}  # stored squeezed into a square
            yield {"source": source, "image": image, **size, "all_heads": False, "balls": balls}


def main(labels_path: Path, clones: Path, out: Path) -> None:
    with gzip.open(labels_path, "rt", encoding="utf-8") as lines:
        labels = {(label["source"], label["image"]): label for label in map(json.loads, lines)}
    extras = [*scut_labels(Clone(clones, "scut_head"))]
    for source in BALL_SETS:
        extras += ball_labels(Clone(clones, source), source)
    for extra in extras:
        key = extra["source"], extra["image"]
        labels[key] = extra | labels.get(key, {})

    for (source, image), label in labels.items():
        label["scene"] = SOURCES[source][2]
        path = out / source / image
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(Clone(clones, source).read(image))
    text = "".join(json.dumps(label) + "\n" for label in labels.values())
    (out / "labels.jsonl").write_text(text, encoding="utf-8")
    print(f"{len(labels)} photos in {out}")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
