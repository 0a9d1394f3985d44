"""Lay out the training photos, and one label file for them, from clones of their repositories.

usage: python tools/gather_photos.py LABELS.jsonl.gz EXCLUDED.tsv CLONES OUT

CLONES holds each repository of SOURCES under its name (the part after the slash). OUT receives
SOURCE/IMAGE for every photo, and labels.jsonl: the given labels, marked with their kind of scene,
plus the heads of SCUT-HEAD and the balls and players of broadcasts, which their authors labelled.
unlabelled.jsonl lists more photos, for tools/label_photos.py. None of them resembles a labelled
photo or one of EXCLUDED, which names a source and a path on each line.
"""

import gzip
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import cv2
import numpy as np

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
BROADCASTS = (  # a source, its folder, and the classes of balls and of players
    ("basketball", "dataset/Basketball-Players-17", {0}, {4}),
    ("volleyball_broadcast", "volleyball_ball_object_detection_dataset", {0}, set()),
    ("volleyball_broadcast", "volleyball_players_and_referee_detection_dataset", set(), {1, 2}),
)
UNLABELLED = {  # a folder, and the step at which its photos are taken
    "stanford40": ("JPEGImages", 1),
    "sports22": ("data", 2),
    "flickr8k_224": ("data/images", 1),
    "voc2012": ("my_VOC2012/images", 1),
}
ALIKE_BITS = 10  # of 64, in which the hashes of two copies of a photo may differ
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


def broadcast_labels(
    clone: Clone, source: str, folder: str, ball: set[int], player: set[int]
) -> Iterator[Label]:
    images = [path for path in clone.paths(folder) if "/images/" in path]
    numbered = {
        (match[1], int(match[2])): image
        for image in images
        if (match := re.search(r"/clip_(\w+)_mp4-(\d+)_", image))
    }
    places = {image: place for place, image in numbered.items()}
    for image in images:
        text = clone.read(image.replace("/images/", "/labels/").removesuffix(".jpg") + ".txt")
        rows = [line.split() for line in text.decode().splitlines()]
        boxes = [[*map(float, row)] for row in rows if len(row) == 5]
        balls = [[x, y] for kind, x, y, _, _ in boxes if kind in ball]
        players = [
            [x - w / 2, y - h / 2, x + w / 2, y + h / 2]
            for kind, x, y, w, h in boxes
            if kind in player
        ]
        if balls or players:
            size = {"width": 1138, "height": 640}  # stored squeezed into a square
            label = {"source": source, "image": image, **size, "balls": balls, "players": players}
            if image in places:
                label["clip"], number = places[image]
                if all(before := [numbered.get((label["clip"], number - lag)) for lag in (1, 2)]):
                    label["earlier"] = before
            yield label


def perceptual_hash(data: bytes) -> np.ndarray | None:
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_REDUCED_GRAYSCALE_4)
    if image is None:
        return None
    coarse = cv2.dct(cv2.resize(image, (32, 32), interpolation=cv2.INTER_AREA).astype(float))[
        :8, :8
    ]
    return (coarse > np.median(coarse)).ravel()


def unlabelled(clones: Path, taken: set[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    hashes = (perceptual_hash(Clone(clones, source).read(image)) for source, image in taken)
    known = np.packbits([bits for bits in hashes if bits is not None], axis=1).view(np.uint64)
    for source, (folder, step) in UNLABELLED.items():
        clone = Clone(clones, source)
        free = [p for p in clone.paths(folder) if p.endswith(".jpg") and (source, p) not in taken]
        for image in free[::step]:
            bits = perceptual_hash(clone.read(image))
            if bits is not None:
                differing = np.bitwise_count(known ^ np.packbits(bits).view(np.uint64))
                if differing.min() > ALIKE_BITS:
                    yield source, image


def main(labels_path: Path, excluded: Path, clones: Path, out: Path) -> None:
    with gzip.open(labels_path, "rt", encoding="utf-8") as lines:
        labels = {(label["source"], label["image"]): label for label in map(json.loads, lines)}
    extras = [*scut_labels(Clone(clones, "scut_head"))]
    for source, *where in BROADCASTS:
        extras += broadcast_labels(Clone(clones, source), source, *where)
    for extra in extras:
        key = extra["source"], extra["image"]
        labels[key] = extra | labels.get(key, {})

    barred = {tuple(line.split("\t")) for line in excluded.read_text("utf-8").splitlines()}
    rest = [{"source": s, "image": i} for s, i in unlabelled(clones, barred | labels.keys())]

    for name, rows in (("labels", labels.values()), ("unlabelled", rest)):
        for row in rows:
            source = row["source"]
            row["scene"] = SOURCES[source][2]
            for image in (row["image"], *row.get("earlier", [])):
                if not (path := out / source / image).exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(Clone(clones, source).read(image))
        text = "".join(json.dumps(row) + "\n" for row in rows)
        (out / f"{name}.jsonl").write_text(text, encoding="utf-8")
        print(f"{len(rows)} photos in {out / name}.jsonl")


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
