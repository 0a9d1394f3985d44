"""The PJAT paper's Table 4 on our sets: how far each variant's peak lies from the shared target.

Every variant starts from the heads, gaze and heatmaps of the shipped networks. Those that change
PJAT train it afresh, side by side on the same batches, with an unchanged one for comparison. The
baselines' settings are chosen on the photos that training holds out.
"""

import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from jointgaze.analysis import Analysis
from jointgaze.commands.evaluate import labelled_work
from jointgaze.config import Options
from jointgaze_engines import spec
from jointgaze_engines.labels import Label, read_labels
from jointgaze_engines.networks import pjat, store
from jointgaze_engines.networks.attention import Attention, mean_map
from jointgaze_engines.networks.decoder import View
from jointgaze_engines.networks.layers import mlp
from jointgaze_engines.networks.person import Person
from jointgaze_engines.pictures import stretch
from jointgaze_engines.training import attention, examples, losses
from jointgaze_engines.training.features import Features, embed, fit_noise
from jointgaze_engines.training.loop import Losses, Run, Schedule, fit
from jointgaze_engines.training.photos import open_photos

SCHEDULE = Schedule(3_000, 4e-3, 0.01)
BATCH = 32
VARIANTS = ("retrained", "without position", "without gaze", "without action", "imagewise")

Method = Callable[[View], Tensor]  # gives the (1, 2) peak


class Case(NamedTuple):
    view: View
    targets: Tensor  # (T, 2); the nearest counts
    unit: Tensor  # of distance: (1, 1), or the picture's size in pixels


class Imagewise(pjat.HeatmapHead):
    """The whole heatmap from one layer's outputs, in place of an MLP for each pixel."""

    def __init__(self) -> None:
        super().__init__()
        self.whole = mlp(pjat.WIDTH, 128, spec.HEATMAP_SIDE**2)

    def joint_logits(self, joint: Tensor) -> Tensor:
        return self.whole(joint) - 4


class Variant(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.encoder = name, pjat.Encoder()
        self.heatmap = Imagewise() if name == "imagewise" else pjat.HeatmapHead()

    def forward(self, view: View) -> pjat.Tokens:
        heads, traits = view.heads, view.traits.clone()
        if self.name == "without position":
            heads = torch.tensor([0.45, 0.45, 0.55, 0.55]).expand_as(heads)
        if self.name == "without gaze":
            traits[..., : spec.STATE.stop] = 0
        if self.name == "without action":
            traits[..., spec.ACTION] = 0
        return self.encoder(view._replace(heads=heads, traits=traits))


def ablations(training: Path, dev: Path) -> dict[str, list[float]]:
    """For each method: the mean distance on the photos of groups, then on each set of clips."""
    labels = [x for x in read_labels(training) if x.groups is not None and len(x.people) > 1]
    photos = open_photos(labels, training.parent)
    variants = _train(photos)
    torch.set_grad_enabled(False)
    held_out = [*_cases([p.label for p in photos if p.held_out], training.parent, "room")]
    sets = [[*_cases(read_labels(dev / "groups.jsonl"), dev, "room")]]
    for name in ("volleyball", "volleyball_rally"):
        sets.append([*_cases(read_labels(dev / f"clips/{name}.jsonl"), dev / "clips", "sports")])
    methods = _methods(variants, held_out)
    return {name: [_distance(method, cases) for cases in sets] for name, method in methods.items()}


def _train(photos: list) -> nn.ModuleList:
    person = store.load(Person, spec.SHIPPED_WEIGHTS, spec.FAST)
    torch.manual_seed(0)
    variants = nn.ModuleList(map(Variant, VARIANTS))

    def step(*batch: Tensor) -> Losses:
        view, truth = examples.to_view(list(batch), None, person, noise)
        parts = {v.name: losses.token_losses(view, truth, v(view), v.heatmap)[0] for v in variants}
        return {name: sum(part.values()) / BATCH for name, part in parts.items()}

    with tempfile.TemporaryDirectory() as out:
        run, no_balls = Run(Path(out)), np.zeros((spec.BALL_CANDIDATES, 3), np.float32)
        rows = zip(photos, embed(person, photos, run), strict=True)
        features = [Features(photo, embeddings, no_balls) for photo, embeddings in rows]
        noise = fit_noise(features, person)
        features = [f for f in features if not f.photo.held_out]
        draw = partial(
            attention.draw_batch, features, attention.lottery(features, True), BATCH, None
        )
        fit("ablations", variants, draw, step, dict, SCHEDULE, run)
    return variants


def _cases(labels: Sequence[Label], folder: Path, scene: str) -> Iterator[Case]:
    for label, work in labelled_work(labels, folder, Analysis(Options(scene=scene))):
        size = label.width, label.height
        targets = [label.ball] if label.ball else []
        if scene == "room":
            targets = [group.point for group in label.groups or ()]
        if targets and len(work.heads):
            seen = work.features[0], work.heads.xyxy, work.traits, np.ones(len(work.heads))
            arrays = *seen, work.balls, stretch(*size), spec.one_hot_scene(scene)[0]
            view = View(*(torch.tensor(x, dtype=torch.float32)[None] for x in arrays))
            yield Case(
                view,
                torch.tensor(targets),
                torch.tensor(size if label.ball and scene != "room" else (1, 1)),
            )


def _methods(variants: nn.ModuleList, held_out: list[Case]) -> dict[str, Method]:
    model = store.load(Attention, spec.SHIPPED_WEIGHTS, spec.FAST)
    head = model.heatmap

    def maps(view: View) -> Tensor:
        return model.looks(model.decoder(view)).maps

    def fused(view: View, variant: nn.Module | None = None, weight: float | None = None) -> Tensor:
        tokens = (variant or model.encoder)(view)
        h_ja = (variant.heatmap if variant else head).joint_logits(tokens.joint).sigmoid()
        h_at = mean_map(maps(view), view.present)
        if weight is None:
            return model.peak(head.fuse(h_ja, h_at, view.scene))
        return model.peak(weight * h_ja + (1 - weight) * h_at)

    def votes(view: View, sharpness: float, reach: float) -> Tensor:
        """Where the most pairs of gaze cones cross, weighted by how sure each person's is."""
        _, _, distance, cosine = view.rays(head.cells)
        certainty = view.traits[..., spec.GAZE].norm(dim=-1, keepdim=True)
        cones = (sharpness * certainty * (cosine - 1) - distance / reach).exp()
        cones = cones * view.traits[..., spec.STATE][..., :1] * (distance > view.sizes)
        return model.peak(_pairs(cones))

    def best(candidates: Iterator[Method]) -> Method:
        return min(candidates, key=lambda method: _distance(method, held_out))

    grid = itertools.product((2, 4, 8, 16, 32), (0.2, 0.4, 0.8, 1.6, 9))
    methods = {
        "PJAT + fusion, as shipped": fused,
        "average fusion": partial(fused, weight=0.5),
        "without PJAT": partial(fused, weight=0.0),
        "without the image branch": partial(fused, weight=1.0),
        "overlap of heatmaps, no PJAT": lambda view: model.peak(_pairs(maps(view))),
        "rays, least squares": best(partial(_least_squares, pull=x) for x in (0.01, 0.1, 0.3, 1)),
        "rays, crossing cones": best(partial(votes, sharpness=s, reach=r) for s, r in grid),
    }
    for variant in variants:
        methods[f"PJAT {variant.name}, alone"] = partial(fused, variant=variant, weight=1.0)
        methods[f"PJAT {variant.name}, fused"] = partial(fused, variant=variant)
    return methods


def _pairs(maps: Tensor) -> Tensor:
    """The root of the sum, over pairs of people, of the product of their maps."""
    total = maps.sum(1)
    overlap = (total.square() - maps.square().sum(1)).clamp(min=0).sqrt() + 1e-3 * total
    return overlap / overlap.max().clamp(min=1e-12)


def _least_squares(view: View, pull: float) -> Tensor:
    """Nearest to every line of gaze, and drawn a little to the people, as parallel lines need."""
    gaze, starts = view.traits[0, :, spec.GAZE], (view.centres * view.stretch)[0]
    normals = gaze.flip(1) * torch.tensor([-1, 1]) * view.traits[0, :, spec.STATE][:, :1]
    rows = torch.cat([normals, pull * torch.eye(2)])
    levels = torch.cat([(normals * starts).sum(1), pull * (starts + 0.2 * gaze).mean(0)])
    return (torch.linalg.lstsq(rows, levels).solution / view.stretch).clamp(0, 1)


def _distance(method: Method, cases: list[Case]) -> float:
    return float(
        np.mean([((method(c.view) - c.targets) * c.unit).norm(dim=1).min() for c in cases])
    )
