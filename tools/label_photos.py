"""Label photos with the `accurate` networks, so that the `fast` ones can learn from them.

usage: python tools/label_photos.py PHOTOS/unlabelled.jsonl WEIGHTS DEVICE > taught.jsonl

Each input line has a photo's `source`, `image` and `scene`. The output is model-labelled, has no
groups, and leaves out the names that training would hold out for validation.
"""

import json
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from jointgaze_engines import spec
from jointgaze_engines.labels import Label, PersonLabel
from jointgaze_engines.networks import store
from jointgaze_engines.networks.attention import Attention
from jointgaze_engines.networks.detector import Detector
from jointgaze_engines.networks.person import Person
from jointgaze_engines.networks.scene import Scene
from jointgaze_engines.training import examples
from jointgaze_engines.training.detector import detect
from jointgaze_engines.training.features import Features, embed
from jointgaze_engines.training.loop import Run
from jointgaze_engines.training.person import RADIANS_PER_DEPTH_STEP
from jointgaze_engines.training.photos import Photo, open_photos

SURE, DOUBTFUL = 0.4, 0.27  # head scores; one between them makes the background unknown
MOST_HEADS = 12
BATCH = 64


def unlabelled(path: Path) -> list[Photo]:
    labels = []
    for row in map(json.loads, path.read_text("utf-8").splitlines()):
        with Image.open(path.parent / row["source"] / row["image"]) as image:
            labels.append(Label(**row, width=image.width, height=image.height))
    return [photo for photo in open_photos(labels, path.parent) if not photo.held_out]


@torch.no_grad()
def label(photos: list[Photo], weights: Path, run: Run) -> Iterator[Label]:
    detector, person, scene, attention = (
        run.place(store.load(kind, weights, run.tier))
        for kind in (Detector, Person, Scene, Attention)
    )
    balls = {}
    for photo, xyxy, scores, balls[photo] in detect(detector, photos, run):
        heads = xyxy[(scores > SURE) & (xyxy[:, 2:] > xyxy[:, :2]).all(1)][:MOST_HEADS]
        photo.label.people = [PersonLabel(head=head) for head in heads.round(4).tolist()]
        photo.label.all_heads = len(heads) == (scores > DOUBTFUL).sum()
    yield from (photo.label for photo in photos if not photo.people and photo.label.all_heads)

    photos = [photo for photo in photos if photo.people]
    rows = zip(photos, embed(person, photos, run, views=1), strict=True)
    plain = [examples.plain_example(Features(photo, x, balls[photo])) for photo, x in rows]
    firsts = range(0, len(photos), BATCH)
    batches = run.prepared(
        lambda i: examples.collate(plain[i : i + BATCH], run.tier.scene_side), firsts
    )
    for first, batch in zip(firsts, batches, strict=True):
        view, _ = examples.to_view(batch, scene, person, 0.0)
        looks = attention.looks(attention.decoder(view))
        columns = view.traits, looks.points, looks.states.argmax(-1), looks.actions.argmax(-1)
        for photo, *found in zip(
            photos[first:][:BATCH], *(x.cpu().numpy() for x in columns), strict=True
        ):
            for row in zip(photo.people, photo.circles, *found, strict=False):  # less the padding
                describe(photo.size, *row)
            yield photo.label


def describe(size, person, circle, traits, point, state, action):
    person.state, person.action = spec.STATES[state], spec.ACTIONS[action]
    steps = round(-math.asin(traits[spec.DEPTH.start]) / RADIANS_PER_DEPTH_STEP)
    person.toward_camera = min(max(steps, -2), 2)
    towards = traits[spec.GAZE]
    if person.state == "inside":
        person.point = tuple(point.astype(float).round(4).tolist())
        offset = point * size - circle[:2]
        towards = towards + offset / (np.linalg.norm(offset) + 1e-6)
    if person.state in ("inside", "outside"):
        person.direction = tuple(
            (towards / np.linalg.norm(towards)).astype(float).round(3).tolist()
        )


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    run = Run(Path(), device=sys.argv[3], tier=spec.ACCURATE, workers=(os.cpu_count() or 1) // 2)
    for taught in label(unlabelled(Path(sys.argv[1])), Path(sys.argv[2]), run):
        print(taught.model_dump_json(exclude_defaults=True))
