"""A whole training run, from a label file to a folder of weights."""

import hashlib
import json
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from jointgaze_engines import spec
from jointgaze_engines.errors import EngineError
from jointgaze_engines.labels import Label
from jointgaze_engines.networks import store
from jointgaze_engines.networks.detector import Detector
from jointgaze_engines.networks.person import Person
from jointgaze_engines.training.attention import train_attention
from jointgaze_engines.training.detector import train_detector
from jointgaze_engines.training.features import gather_features
from jointgaze_engines.training.loop import Run
from jointgaze_engines.training.person import train_person
from jointgaze_engines.training.photos import Photo, open_photos

FULL_SET = 10_000  # the number of photos that the stages' step counts suit; fewer get fewer steps


def train(labels: Sequence[Label], folder: Path, run: Run) -> None:
    """Train the networks that the labels can teach, going on from any checkpoints in `run.out`."""
    photos = open_photos(labels, folder)
    training = [photo for photo in photos if not photo.held_out]
    detects = any(photo.label.all_heads or len(photo.balls) for photo in training)
    gazes = any(photo.has_gaze for photo in training)
    if not (detects and gazes if run.start is None else detects or gazes):
        raise EngineError("too few photos have gaze labels, every head labelled, or a ball")
    _claim(run, labels)
    run = replace(run, length=run.length * min(1.0, len(photos) / FULL_SET))
    if detects:
        store.save(train_detector(photos, run), run.out)
    if gazes:
        store.save(train_person(photos, run), run.out)
    # What this run does not train, the other quality included, is copied.
    to_come = [(run.tier, "scene"), (run.tier, "attention")] if gazes else []
    for tier in spec.TIERS.values():
        for name in spec.NETWORKS:
            source, copy = (
                spec.weights_file(place, name, tier)
                for place in (run.start or spec.SHIPPED_WEIGHTS, run.out)
            )
            if not copy.exists() and (tier, name) not in to_come:
                shutil.copyfile(source, copy)
    if gazes:
        train_last_stages(photos, run)


def train_last_stages(photos: list[Photo], run: Run) -> None:
    # As saved, not as trained: these stages must see what the product will.
    detector = run.place(store.load(Detector, run.out, run.tier))
    person = run.place(store.load(Person, run.out, run.tier))
    features = gather_features([p for p in photos if p.has_gaze], detector, person, run)
    scene, attention = train_attention(features, person, run)
    store.save(scene, run.out)
    store.save(attention, run.out)


def _claim(run: Run, labels: Sequence[Label]) -> None:
    """Refuse to resume from the checkpoints of a different run, or to replace its weights."""
    digest = hashlib.sha256("".join(x.model_dump_json() for x in labels).encode()).hexdigest()
    settings = {
        "labels": digest,
        "quality": run.tier.name,
        "seed": run.seed,
        "length": run.length,
        "start": run.start and str(run.start),
    }
    record = run.out / "checkpoints" / "run.json"
    if not record.exists():
        if any(run.out.glob("*.safetensors")):
            raise EngineError(f"{run.out} already holds weights: choose another folder")
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps(settings))
    earlier = json.loads(record.read_text())
    if changed := [key for key in settings if earlier[key] != settings[key]]:
        raise EngineError(
            f"{run.out} holds a run with other {' and '.join(changed)}: choose another folder"
        )
