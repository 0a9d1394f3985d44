"""Runs the finished networks over the photos once, so that later stages train in minutes."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional
from tqdm import tqdm

from jointgaze_engines import spec
from jointgaze_engines.networks.detector import Detector
from jointgaze_engines.networks.person import Person
from jointgaze_engines.networks.scene import SceneBackbone
from jointgaze_engines.pictures import Floats, person_crops, scene_input
from jointgaze_engines.training.detector import detect
from jointgaze_engines.training.loop import Run
from jointgaze_engines.training.photos import Photo, jitter_colour

log = logging.getLogger(__name__)

VIEWS = 4  # of each person: plain, mirrored, and a jittered copy of each
TINY_HEAD = 0.035  # of the picture's side; photos of smaller heads need the `sports` resolution


@dataclass(frozen=True)
class Features:
    """One photo as the attention model meets it."""

    photo: Photo
    tokens: np.ndarray  # the scene backbone's, float16
    embeddings: Floats  # (people, VIEWS, spec.EMBEDDING)
    balls: Floats


@torch.no_grad()
def gather_features(
    photos: list[Photo], detector: Detector, person: Person, backbone: SceneBackbone, run: Run
) -> list[Features]:
    photos = [photo for photo in photos if photo.has_gaze]
    rng = np.random.default_rng(run.seed)

    def tokens(photo: Photo) -> np.ndarray:
        image = torch.from_numpy(scene_input(photo.read())).to(run.device)
        return backbone(image).half().cpu().numpy()

    def embeddings(photo: Photo) -> np.ndarray:
        picture, crops = photo.read(), []
        for x, y, size in photo.circles.tolist():
            for view in range(VIEWS):
                dx, dy, zoom = rng.normal(0, [0.06, 0.06, 0.1]).tolist() if view > 1 else (0, 0, 0)
                pair = person_crops(picture, x + dx * size, y + dy * size, size * math.exp(zoom))
                tinted = [jitter_colour(crop, rng) if view > 1 else crop for crop in pair]
                crops.append([crop[:, ::-1] if view % 2 else crop for crop in tinted])
        heads, bodies = (
            torch.from_numpy(np.stack(x)).to(run.device) for x in zip(*crops, strict=True)
        )
        return person.encode(heads, bodies).unflatten(0, (-1, VIEWS)).cpu().numpy()

    def balls(photo: Photo) -> np.ndarray:
        tiny = np.median(photo.circles[:, 2]) < TINY_HEAD * math.sqrt(math.prod(photo.size))
        return detect(detector, photo, "sports" if tiny else "room")[2][None]

    folder = run.out / "checkpoints"
    ends = np.cumsum([len(photo.people) for photo in photos])
    columns = (
        _cached(folder / "tokens.npy", tokens, photos),
        np.split(np.array(_cached(folder / "embeddings.npy", embeddings, photos)), ends[:-1]),
        np.array(_cached(folder / "balls.npy", balls, photos)),
    )
    return [Features(*row) for row in zip(photos, *columns, strict=True)]


@torch.no_grad()
def fit_noise(features: list[Features], person: Person) -> float:
    """The noise that makes gaze on training photos as wrong as it is on held-out ones.

    The person network has seen the training photos. A model that learns to trust its answers
    there collapses on new pictures (Nakatani et al., Table 6).
    """

    def error(held_out: bool, noise: float) -> float:
        rows = [
            (f.embeddings[i, 0], p.direction)
            for f in features
            for i, p in enumerate(f.photo.people)
            if f.photo.held_out == held_out and p.direction
        ]
        if not rows:
            return 0.0
        embedding, truth = (
            torch.tensor(np.array(x), dtype=torch.float32) for x in zip(*rows, strict=True)
        )
        embedding += noise * torch.randn(
            embedding.shape, generator=torch.Generator().manual_seed(0)
        )
        gaze = functional.normalize(
            person.describe(embedding.to(person.compass.device))[:, spec.GAZE]
        )
        return (gaze.cpu() * truth).sum(1).clamp(-1, 1).acos().rad2deg().mean().item()

    wanted = error(True, 0.0)
    noise = min(np.arange(0, 3, 0.1).tolist(), key=lambda n: abs(error(False, n) - wanted))
    log.info(
        "gaze is off by %.1f degrees in training and %.1f held out: embedding noise %.2f",
        error(False, 0.0), wanted, noise,
    )  # fmt: skip
    return noise


def _cached(path: Path, compute: Callable[[Photo], np.ndarray], photos: list[Photo]) -> np.ndarray:
    if not path.exists():
        rows = [compute(photo) for photo in tqdm(photos, path.stem, disable=None)]
        np.save(path.with_suffix(".part.npy"), np.concatenate(rows))
        path.with_suffix(".part.npy").replace(path)
    return np.load(path, mmap_mode="r")
