"""The image branch's second half: one gaze heatmap per person, from the scene's features.

Tensors are batched as (pictures, people, ...). Coordinates run from 0 to 1.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from jointgaze_engines import spec
from jointgaze_engines.networks.layers import Layer, cell_centres, mlp

CLASSES = (len(spec.STATES), len(spec.TARGETS), len(spec.ACTIONS))
AFFINITY_WIDTH = 16


class View(NamedTuple):
    """Everything that is known of a picture before its heatmaps."""

    features: Tensor  # (B, width, grid, grid), in the sizes of a `spec.Tier`
    heads: Tensor  # (B, N, 4) xyxy
    traits: Tensor  # (B, N, spec.TRAITS)
    present: Tensor  # (B, N), 0 for padding
    balls: Tensor  # (B, K, 3): x, y, score
    stretch: Tensor  # (B, 2): makes coordinates isotropic; see `pictures.stretch`
    scene: Tensor  # (B, len(spec.SCENES)), one-hot

    @property
    def centres(self) -> Tensor:
        return (self.heads[..., :2] + self.heads[..., 2:]) / 2

    @property
    def sizes(self) -> Tensor:
        """Head heights in isotropic units, (B, N, 1)."""
        extent = (self.heads[..., 2:] - self.heads[..., :2]) * self.stretch[:, None]
        return extent.amax(-1, keepdim=True).clamp(min=0.005)

    def rays(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """From each head to (B, P, 2) points: x and y offset, distance, and cosine to the gaze."""
        ends = (points * self.stretch[:, None])[:, None]
        starts = (self.centres * self.stretch[:, None])[:, :, None]
        dx, dy = ends[..., 0] - starts[..., 0], ends[..., 1] - starts[..., 1]
        distance = (dx * dx + dy * dy + 1e-5).sqrt()
        gaze = functional.normalize(self.traits[..., spec.GAZE], dim=-1, eps=1e-4)
        return dx, dy, distance, (dx * gaze[..., :1] + dy * gaze[..., 1:]) / distance


class Gaze(NamedTuple):
    heat: Tensor  # (B, N, HEATMAP_SIDE ** 2) logits of where the target is, if inside
    state: Tensor  # (B, N, len(spec.STATES)) logits
    target: Tensor  # (B, N, len(spec.TARGETS)) logits
    action: Tensor  # (B, N, len(spec.ACTIONS)) logits


class GazeDecoder(nn.Module):
    """A pixelwise MLP over scene features, modulated by the person, with the gaze's geometry."""

    coarse: Tensor
    fine: Tensor

    def __init__(self, tier: spec.Tier) -> None:
        super().__init__()
        width, self.grid = tier.scene_width, tier.grid
        self.register_buffer("coarse", cell_centres(tier.grid)[None], persistent=False)
        self.register_buffer("fine", cell_centres(spec.HEATMAP_SIDE)[None], persistent=False)
        self.dropout = nn.Dropout(0.2)
        self.person = mlp(spec.TRAITS + 4 + 3 * width, 2 * width, width)
        self.social = Layer(width, 4)
        self.modulate = nn.Linear(width, 2 * width)
        self.geometry = nn.Linear(15, width)
        self.pixel = mlp(width, width // 2, 1)
        self.affinity = nn.Linear(width, 2 * AFFINITY_WIDTH)
        self.sharpen = nn.Linear(width + len(spec.SCENES), 5)
        self.verdict = mlp(2 * width + 3, width, sum(CLASSES))
        for layer in (self.modulate, self.sharpen):
            nn.init.zeros_(layer.weight)

    def forward(self, view: View) -> Gaze:
        features = view.features.flatten(2).transpose(1, 2)
        dx, dy, distance, cosine = view.rays(self.coarse)
        size = view.sizes
        certainty = view.traits[..., spec.GAZE].norm(dim=-1, keepdim=True)
        reach = size.clamp(min=0.5 / self.grid)
        on_head = (-(distance / reach).square() * 2).exp()
        on_body = (-(dx.square() + (dy - 2 * size).square() / 2) / (2 * reach.square())).exp()
        cone = (8 * (cosine - 1)).exp()

        # Nothing is pooled from the head itself: in video the features are older than its turn.
        pooled = [
            (w / (w.sum(-1, keepdim=True) + 1e-3)) @ features
            for w in (torch.ones_like(cone), on_body, cone)
        ]
        place = torch.cat([view.centres * 4 - 2, size.log() + 2.3, certainty], dim=-1)
        described = view.traits[..., : spec.ACTION.stop] * 3
        loose = self.dropout(torch.cat([view.traits[..., spec.ACTION.stop :], *pooled], dim=-1))
        person = self.person(torch.cat([described, place, loose], dim=-1))
        person = self.social(person, view.present)

        def others(each: Tensor) -> Tensor:
            each = each * view.present[..., None]
            return each.sum(1, keepdim=True) - each

        crowd = view.present.sum(1)[:, None, None]
        likeness = functional.normalize(pooled[1], dim=-1) @ functional.normalize(
            features, dim=-1
        ).transpose(-1, -2)
        shared = (self.coarse[:, None] - 0.5).abs() * 4 + torch.zeros_like(dx)[..., None]
        cues = [
            cosine, cosine * certainty, cone * certainty, (32 * (cosine - 1)).exp() * certainty,
            distance * 2, (distance / size).log(),
            (dx / size / 4).abs().tanh(), (dy / size / 4).tanh(),
            on_head, likeness, others(on_head).clamp(max=1.0),
            others(cone * view.traits[..., spec.STATE][..., :1]) * 3 / crowd,
            _ball_map(view, self.coarse, 0.7 / self.grid) + torch.zeros_like(dx),
        ]  # fmt: skip
        geometry = self.geometry(torch.cat([torch.stack(cues, dim=-1), shared], dim=-1))
        gain, shift = self.modulate(person)[:, :, None].chunk(2, dim=-1)
        coarse = self.pixel((features[:, None] * (1 + gain) + shift + geometry).relu())[..., 0]

        scene = view.scene[:, None] + torch.zeros_like(size)
        wide, narrow, own, ball, follow = self.sharpen(torch.cat([person, scene], dim=-1)).split(
            1, dim=-1
        )
        alone = coarse.softmax(-1)
        agreed = (self._fellowship(person, view) @ alone * self.grid**2 + 1).log()
        coarse = coarse + follow * agreed

        # The features are too coarse for a ball or a narrow cone, so those are added afterwards.
        heat = functional.interpolate(
            coarse.reshape(-1, 1, self.grid, self.grid), size=spec.HEATMAP_SIDE, mode="bilinear"
        ).reshape(coarse.shape[0], -1, spec.HEATMAP_SIDE**2)
        _, _, fine_distance, fine_cosine = view.rays(self.fine)
        heat = heat + wide * fine_cosine + narrow * (32 * (fine_cosine - 1)).exp()
        heat = heat + own * (-(fine_distance / size).square()).exp()
        heat = heat + 4 * ball * _ball_map(view, self.fine, 0.8 / spec.HEATMAP_SIDE)

        weights = coarse.softmax(-1)
        fit = [(weights * cosine).sum(-1, keepdim=True), (alone * agreed).sum(-1, keepdim=True) / 2]
        fit.append(coarse.logsumexp(-1, keepdim=True) / 4)
        verdict = self.verdict(torch.cat([person, self.dropout(weights @ features), *fit], dim=-1))
        state, target, action = verdict.split(CLASSES, dim=-1)
        return Gaze(heat, state, target, action + (view.traits[..., spec.ACTION] + 0.02).log() / 2)

    def _fellowship(self, person: Tensor, view: View) -> Tensor:
        """How far each person's gaze is a guide to each other's: (B, N, N)."""
        query, key = self.affinity(person).split(AFFINITY_WIDTH, dim=-1)
        rank = torch.ones_like(view.present).cumsum(1)
        another = (rank[:, :, None] - rank[:, None]).abs().clamp(max=1.0)
        looking = view.present * view.traits[..., spec.STATE.start]
        return (query @ key.transpose(-1, -2) / 4).sigmoid() * another * looking[:, None]


def _ball_map(view: View, cells: Tensor, sigma: float) -> Tensor:
    """The ball candidates as bumps of their scores: (B, 1, cells)."""
    squared = (view.balls[:, :, None, :2] - cells[:, None]).square().sum(-1)
    return (view.balls[..., 2:] * (-squared / (2 * sigma**2)).exp()).amax(1, keepdim=True)
