"""A whole training run, from a label file to a folder of weights."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

from jointgaze_engines.errors import EngineError
from jointgaze_engines.networks import store
from jointgaze_engines.networks.detector import Detector
from jointgaze_engines.networks.person import Person
from jointgaze_engines.networks.scene import SceneBackbone
from jointgaze_engines.training.attention import train_attention
from jointgaze_engines.training.detector import train_detector
from jointgaze_engines.training.features import gather_features
from jointgaze_engines.training.loop import Run
from jointgaze_engines.training.person import train_person
from jointgaze_engines.training.photos import read_photos

FULL_SET = 10_000  # the number of photos that the stages' step counts suit; fewer get fewer steps


def train(labels: Path, folder: Path, run: Run) -> None:
    """Train every network into `run.out`, going on from any checkpoints there."""
    photos = read_photos(labels, folder)
    _claim(run, labels)
    run = replace(run, length=run.length * min(1.0, len(photos) / FULL_SET))
    store.save(train_detector(photos, run), run.out)
    store.save(train_person(photos, run), run.out)
    store.save(run.first_weights(SceneBackbone, pretrained=True), run.out)
    # As saved, not as trained: the last stage must see what the product will.
    detector = store.load(Detector, run.out).to(run.device)
    person = store.load(Person, run.out).to(run.device)
    backbone = store.load(SceneBackbone, run.out).to(run.device)
    features = gather_features(photos, detector, person, backbone, run)
    store.save(train_attention(features, person, run), run.out)


def _claim(run: Run, labels: Path) -> None:
    """Refuse to resume from the checkpoints of a different run, or to replace its weights."""
    digest = hashlib.sha256(labels.read_bytes()).hexdigest()
    settings = {
        "labels": digest,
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
