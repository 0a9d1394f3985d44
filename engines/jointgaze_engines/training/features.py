"""Runs the finished detector and person network over the photos once, for the later stages."""

import logging
import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from numpy.lib.format import open_memmap
from torch.nn import functional
from tqdm import tqdm

from jointgaze_engines import spec
from jointgaze_engines.networks.detector import Detector
from jointgaze_engines.networks.person import Person
from jointgaze_engines.networks.scene import Scene
from jointgaze_engines.pictures import Floats, person_crops
from jointgaze_engines.training.detector import detect
from jointgaze_engines.training.loop import Arrays, Run
from jointgaze_engines.training.person import direction
from jointgaze_engines.training.photos import Photo, jitter_colour

log = logging.getLogger(__name__)

VIEWS = 4  # of each person: plain, mirrored, and a jittered copy of each


@dataclass(frozen=True)
class Features:
    """One photo as the attention model meets it."""

    photo: Photo
    embeddings: Floats  # (people, views, spec.EMBEDDING)
    balls: Floats
    tokens: np.ndarray | None = None  # the scene backbone's (grid, grid, width), unless it trains


def gather_features(
    photos: list[Photo], detector: Detector, person: Person, run: Run
) -> list[Features]:
    balls = {photo: found for photo, _, _, found in detect(detector, photos, run)}
    rows = zip(photos, embed(person, photos, run), strict=True)
    return [Features(photo, embeddings, balls[photo]) for photo, embeddings in rows]


@torch.no_grad()
def with_tokens(features: list[Features], scene: Scene, run: Run) -> list[Features]:
    """Run a scene backbone that will not train once, into a file, and not in every step."""
    path = run.out / "checkpoints" / f"{run.tier.name}-tokens.npy"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        shape = len(features), run.tier.grid, run.tier.grid, scene.backbone.width
        tokens = open_memmap(path.with_suffix(".part"), "w+", np.float16, shape)
        side, backbone = run.tier.scene_side, scene.backbone.eval()
        images = run.prepared(lambda f: [f.photo.picture.resized(side, side)[None]], features)
        for row, (image,) in zip(tqdm(tokens, "scene features", disable=None), images, strict=True):
            row[:] = backbone(image)[0].permute(1, 2, 0).cpu().numpy()
        tokens.flush()
        path.with_suffix(".part").replace(path)
    rows = zip(features, np.load(path, mmap_mode="r"), strict=True)
    return [replace(each, tokens=row) for each, row in rows]


@torch.no_grad()
def embed(person: Person, photos: list[Photo], run: Run, views: int = VIEWS) -> list[Floats]:
    """The (people, views, spec.EMBEDDING) embeddings of each photo."""
    everyone = [(photo, circle) for photo in photos for circle in photo.circles.tolist()]
    count = run.batch(128)

    def crops(first: int) -> Arrays:
        rng, pairs = np.random.default_rng([run.seed, first]), []
        for photo, (x, y, size) in everyone[first : first + count]:
            picture = photo.picture
            for view in range(views):
                dx, dy, zoom = rng.normal(0, [0.06, 0.06, 0.1]).tolist() if view > 1 else (0, 0, 0)
                circle = x + dx * size, y + dy * size, size * math.exp(zoom)
                pair = person_crops(picture, person.tier, *circle)
                tinted = [jitter_colour(crop, rng) if view > 1 else crop for crop in pair]
                pairs.append([cv2.flip(crop, 1) if view % 2 else crop for crop in tinted])
        return [*map(np.stack, zip(*pairs, strict=True))]

    with run.autocast():
        rows = [
            person.encode(*pair) for pair in run.prepared(crops, range(0, len(everyone), count))
        ]
    embeddings = torch.cat(rows).float().unflatten(0, (-1, views)).cpu().numpy()
    return np.split(embeddings, np.cumsum([len(photo.people) for photo in photos])[:-1])


@torch.no_grad()
def fit_noise(features: list[Features], person: Person) -> float:
    """The noise that makes gaze on training photos as wrong as it is on held-out ones.

    The person network has seen the training photos. A model that learns to trust its answers
    there collapses on new pictures (Nakatani et al., Table 6).
    """

    def errors(held_out: bool, noises: list[float]) -> list[float]:
        rows = [
            (f.embeddings[i, 0], (towards.real, towards.imag))
            for f in features
            if f.photo.held_out == held_out
            for i in range(len(f.photo.people))
            if (towards := direction(f.photo, i))
        ]
        if not rows:
            return [0.0] * len(noises)
        embedding, truth = (
            torch.tensor(np.array(x, np.float32), device=person.compass.device)
            for x in zip(*rows, strict=True)
        )
        grain = torch.randn(embedding.shape, generator=torch.Generator().manual_seed(0)).to(truth)
        gazes = (person.describe(embedding + noise * grain)[:, spec.GAZE] for noise in noises)
        cosines = ((functional.normalize(gaze) * truth).sum(1).clamp(-1, 1) for gaze in gazes)
        return [cosine.acos().rad2deg().mean().item() for cosine in cosines]

    noises = np.arange(0, 1.05, 0.1).tolist()  # more than this drowns the embedding itself
    (wanted,), reached = errors(True, [0.0]), errors(False, noises)
    noise = noises[np.abs(np.subtract(reached, wanted)).argmin()]
    log.info(
        "gaze is off by %.1f degrees in training and %.1f held out: embedding noise %.1f",
        reached[0], wanted, noise,
    )  # fmt: skip
    return noise
