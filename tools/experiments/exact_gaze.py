"""The PJAT paper's Ex.2 without the image branch (Table 5: 14.3 px): triangulation alone.

A fresh encoder and pixelwise head get each player's head, action and exact direction to a target.
They train on volleyball layouts that are mirrored, scaled and shifted, with targets drawn evenly
over the frame. The loss is not the paper's MSE but cross-entropy against a narrow Gaussian, over
points at every scale of distance from the target. The test is the distance from the heatmap's
peak to the real ball, in two videos kept out of training. Exact rays meet in one point, so least
squares, given for reference, has no error: this measures the network's precision and no more.
"""

import gzip
import json
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from jointgaze_engines import spec
from jointgaze_engines.networks import pjat
from jointgaze_engines.networks.decoder import View
from jointgaze_engines.networks.layers import cell_centres
from jointgaze_engines.pictures import stretch
from jointgaze_engines.training.loop import Arrays, Losses, Run, Schedule, fit

TEST_VIDEOS = (7, 10)  # the only ones with the ball
VALIDATION_VIDEOS = (4, 21, 35, 48)
ACTIONS = {
    "standing": "stand", "waiting": "stand", "moving": "move", "digging": "crouch",
    "setting": "handle", "blocking": "reach", "spiking": "jump", "jumping": "jump",
    "falling": "lie",
}  # fmt: skip
PLAYERS = 12
HEAD_SHARE = 1 / 7  # of a body box's longer side
STRETCH = torch.from_numpy(stretch(16, 9))  # every frame has this shape

SCHEDULE = Schedule(steps=30_000, learning_rate=3e-3, weight_decay=0.01)
BATCH = 32
SIGMA = 0.01  # of the Gaussian; lengths are isotropic, and 0.01 is 9.6 px at 720p
RADII = np.geomspace(0.003, 1.5, 48, dtype=np.float32)  # from the target to each sampled point


class Frames(NamedTuple):
    heads: np.ndarray  # (F, PLAYERS, 4) xyxy, 0..1
    actions: np.ndarray  # (F, PLAYERS, len(spec.ACTIONS)), one-hot; zeros for padding
    targets: np.ndarray  # (F, 2), 0..1
    pixels: np.ndarray  # (F, 2): width and height


def exact_gaze(layouts: Path) -> dict[str, float]:
    """Train from a fixed seed, and return the errors in pixels and the shares within limits."""
    with gzip.open(layouts, "rt") as file:
        rows = [json.loads(line) for line in file]
    training = _frames([r for r in rows if r["video"] not in TEST_VIDEOS + VALIDATION_VIDEOS])
    validation = _frames([r for r in rows if r["video"] in VALIDATION_VIDEOS])
    test = _frames([r for r in rows if r["ball"]])

    model = _train(training, validation)
    errors = _errors(_peaks(model, test), test)
    return {
        "ball_px": float(errors.mean()),
        **{f"ball_within_{limit}": float((errors <= limit).mean()) for limit in (30, 60, 90)},
        "least_squares_px": float(_errors(_intersections(test), test).mean()),
        "validation_px": float(_errors(_peaks(model, validation), validation).mean()),
    }


def _frames(rows: list[dict]) -> Frames:
    """Heads at the top centre of the body boxes; a random target where there is no ball."""
    heads = np.zeros((len(rows), PLAYERS, 4), np.float32)
    actions = np.zeros((len(rows), PLAYERS, len(spec.ACTIONS)), np.float32)
    targets = np.random.default_rng(0).random((len(rows), 2), np.float32)
    pixels = np.array([(row["width"], row["height"]) for row in rows], np.float32)
    for i, row in enumerate(rows):
        if row["ball"]:
            targets[i] = row["ball"] / pixels[i]
        for j, player in enumerate(row["players"]):
            x, y, width, height = player["box"]
            side = HEAD_SHARE * max(width, height)
            middle, half = x + width / 2, side * spec.HEAD_ASPECT / 2
            heads[i, j] = middle - half, y, middle + half, y + side
            actions[i, j, spec.ACTIONS.index(ACTIONS[player["action"]])] = 1
    return Frames(heads / np.tile(pixels, 2)[:, None], actions, targets, pixels)


def _view(heads: Tensor, actions: Tensor, targets: Tensor) -> View:
    """All that the network is told. Only the unit gaze directions depend on the target."""
    count, unused = len(heads), torch.empty(0)
    traits = torch.zeros(count, PLAYERS, spec.TRAITS)
    view = View(unused, heads, traits, actions.sum(-1), unused, STRETCH.expand(count, 2), unused)
    offsets = (targets[:, None] - view.centres) * STRETCH
    traits[..., spec.GAZE] = functional.normalize(offsets, dim=-1)
    traits[..., spec.ACTION] = actions
    return view


def _train(training: Frames, validation: Frames) -> nn.ModuleDict:
    torch.manual_seed(0)
    model = nn.ModuleDict({"encoder": pjat.Encoder(), "head": pjat.HeatmapHead()})
    # Each point stands for a ring, whose area goes as its radius squared. Weighted so, the
    # softmax over the points estimates the softmax over the whole plane.
    radii = torch.from_numpy(RADII)
    log_areas = 2 * radii.log()
    wanted = (log_areas - (radii / SIGMA) ** 2 / 2).softmax(0)
    spiral = torch.arange(len(radii)) * np.pi * (3 - 5**0.5)  # the golden angle spreads them evenly

    def draw(rng: np.random.Generator) -> Arrays:
        chosen = rng.integers(len(training.heads), size=BATCH)
        scale = np.repeat(rng.uniform(0.9, 1.1, (BATCH, 1, 1)), 2, axis=-1)
        scale[..., 0] *= rng.choice([-1, 1], (BATCH, 1))
        shift = rng.uniform(-0.05, 0.05, (BATCH, 1, 2))
        corners = (training.heads[chosen].reshape(BATCH, -1, 2) - 0.5) * scale + 0.5 + shift
        heads = np.sort(corners.reshape(BATCH, PLAYERS, 2, 2), axis=2).reshape(BATCH, PLAYERS, 4)
        targets, turns = rng.random((BATCH, 2), np.float32), rng.random((BATCH, 1), np.float32)
        return heads.astype(np.float32), training.actions[chosen], targets, turns

    def losses(heads: Tensor, actions: Tensor, targets: Tensor, turns: Tensor) -> Losses:
        angles = spiral + 2 * np.pi * turns
        offsets = torch.stack([angles.cos(), angles.sin()], dim=-1) * radii[:, None] / STRETCH
        joint = model["encoder"](_view(heads, actions, targets)).joint
        logits = model["head"].logits(joint[:, None], targets[:, None] + offsets)[:, 0]
        return {"heat": -((logits + log_areas).log_softmax(1) @ wanted).mean()}

    def validate() -> dict[str, float]:
        return {"px": float(_errors(_peaks(model, validation), validation).mean())}

    with tempfile.TemporaryDirectory() as out:
        fit("exact-gaze", model, draw, losses, validate, SCHEDULE, Run(Path(out)))
    return model


@torch.no_grad()
def _peaks(model: nn.ModuleDict, frames: Frames) -> Tensor:
    """The best of 64 x 64 cells over the frame, then of as many over the 4 x 4 around it."""
    grid, peaks = cell_centres(64), []
    for token in model["encoder"](_view(*map(torch.from_numpy, frames[:3]))).joint:
        peak = torch.full((2,), 0.5)
        for span in (1, 4 / 64):
            points = (peak + (grid - 0.5) * span).clamp(0, 1)
            peak = points[model["head"].logits(token[None, None], points[None]).argmax()]
        peaks.append(peak)
    return torch.stack(peaks)


def _intersections(frames: Frames) -> Tensor:
    """The point with the least squared distance to the lines of gaze."""
    view = _view(*map(torch.from_numpy, frames[:3]))
    gaze = view.traits[..., spec.GAZE]
    normals = torch.stack([-gaze[..., 1], gaze[..., 0]], dim=-1) * view.present[..., None]
    levels = (normals * view.centres * STRETCH).sum(-1, keepdim=True)
    return torch.linalg.lstsq(normals, levels).solution[..., 0] / STRETCH


def _errors(points: Tensor, frames: Frames) -> np.ndarray:
    return np.linalg.norm((points.numpy() - frames.targets) * frames.pixels, axis=1)
