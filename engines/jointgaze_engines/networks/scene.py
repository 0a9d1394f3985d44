"""The image branch: features of the whole scene, then one gaze heatmap per person.

Tensors are batched as (pictures, people, ...). Coordinates run from 0 to 1.
"""

from typing import Any, NamedTuple

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from jointgaze_engines import spec
from jointgaze_engines.networks.layers import Normalise, cell_centres, mlp

DINOV2 = "vit_small_patch14_dinov2.lvd142m"
DEPTH = 12
TOKEN_WIDTH = 384
GRID = spec.SCENE_SIDE // 14
WIDTH = 64
PERSON_WIDTH = 64
CHANNEL_DROPOUT = 0.25


class SceneBackbone(nn.Module):
    """The first DEPTH blocks of DINOv2-small, frozen."""

    def __init__(self, pretrained: bool = False) -> None:
        super().__init__()
        self.normalise = Normalise()
        vit: Any = timm.create_model(DINOV2, pretrained=pretrained, img_size=spec.SCENE_SIDE)
        vit.blocks = vit.blocks[:DEPTH]
        self.vit = vit
        self.requires_grad_(False)

    def forward(self, bgr: Tensor) -> Tensor:
        return self.vit.forward_features(self.normalise(bgr))[:, 1:].float()


class Neck(nn.Module):
    """Reduces the backbone's tokens, once for everyone, to (pictures, WIDTH, GRID, GRID)."""

    def __init__(self) -> None:
        super().__init__()
        self.reduce = nn.Linear(TOKEN_WIDTH, WIDTH)
        self.context = nn.Sequential(
            nn.Conv2d(WIDTH, WIDTH // 2, 3, padding=1), nn.ReLU(), nn.Conv2d(WIDTH // 2, WIDTH, 1)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        if self.training:  # whole channels, as neighbouring tokens are too alike for plain dropout
            tokens = tokens * functional.dropout(torch.ones_like(tokens[:, :1]), CHANNEL_DROPOUT)
        x = self.reduce(tokens).transpose(1, 2).reshape(-1, WIDTH, GRID, GRID)
        return x + self.context(x)


class View(NamedTuple):
    """Everything that is known of a picture before its heatmaps."""

    features: Tensor  # (B, WIDTH, GRID, GRID)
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


class GazeDecoder(nn.Module):
    """A pixelwise MLP over scene features, modulated by the person, with the gaze's geometry."""

    coarse: Tensor
    fine: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("coarse", cell_centres(GRID)[None], persistent=False)
        self.register_buffer("fine", cell_centres(spec.HEATMAP_SIDE)[None], persistent=False)
        self.dropout = nn.Dropout(0.2)
        self.person = mlp(spec.TRAITS + 4 + 3 * WIDTH, 128, PERSON_WIDTH)
        self.modulate = nn.Linear(PERSON_WIDTH, 2 * WIDTH)
        self.geometry = nn.Linear(15, WIDTH)
        self.pixel = mlp(WIDTH, 32, 1)
        self.sharpen = nn.Linear(PERSON_WIDTH + len(spec.SCENES), 4)
        self.verdict = mlp(PERSON_WIDTH + WIDTH + 2, 64, len(spec.STATES) + len(spec.TARGETS))
        for layer in (self.modulate, self.sharpen):
            nn.init.zeros_(layer.weight)

    def forward(self, view: View) -> Gaze:
        features = view.features.flatten(2).transpose(1, 2)
        dx, dy, distance, cosine = view.rays(self.coarse)
        size = view.sizes
        certainty = view.traits[..., spec.GAZE].norm(dim=-1, keepdim=True)
        reach = size.clamp(min=0.5 / GRID)
        on_head = (-(distance / reach).square() * 2).exp()
        on_body = (-(dx.square() + (dy - 2 * size).square() / 2) / (2 * reach.square())).exp()
        cone = (8 * (cosine - 1)).exp()

        pooled = [
            (w / (w.sum(-1, keepdim=True) + 1e-3)) @ features for w in (on_head, on_body, cone)
        ]
        place = torch.cat([view.centres * 4 - 2, size.log() + 2.3, certainty], dim=-1)
        described = view.traits[..., : spec.ACTION.stop] * 3
        loose = self.dropout(torch.cat([view.traits[..., spec.ACTION.stop :], *pooled], dim=-1))
        person = self.person(torch.cat([described, place, loose], dim=-1))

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
            _ball_map(view, self.coarse, 0.7 / GRID) + torch.zeros_like(dx),
        ]  # fmt: skip
        geometry = self.geometry(torch.cat([torch.stack(cues, dim=-1), shared], dim=-1))
        gain, shift = self.modulate(person)[:, :, None].chunk(2, dim=-1)
        coarse = self.pixel((features[:, None] * (1 + gain) + shift + geometry).relu())[..., 0]

        # The features are too coarse for a ball or a narrow cone, so those are added afterwards.
        heat = functional.interpolate(
            coarse.reshape(-1, 1, GRID, GRID), scale_factor=2.0, mode="bilinear"
        ).reshape(coarse.shape[0], -1, spec.HEATMAP_SIDE**2)
        _, _, fine_distance, fine_cosine = view.rays(self.fine)
        scene = view.scene[:, None] + torch.zeros_like(size)
        wide, narrow, own, ball = self.sharpen(torch.cat([person, scene], dim=-1)).split(1, dim=-1)
        heat = heat + wide * fine_cosine + narrow * (32 * (fine_cosine - 1)).exp()
        heat = heat + own * (-(fine_distance / size).square()).exp()
        heat = heat + 4 * ball * _ball_map(view, self.fine, 0.8 / spec.HEATMAP_SIDE)

        weights = coarse.softmax(-1)
        fit = [coarse.logsumexp(-1, keepdim=True) / 4, (weights * cosine).sum(-1, keepdim=True)]
        verdict = self.verdict(torch.cat([person, self.dropout(weights @ features), *fit], dim=-1))
        state, target = verdict.split([len(spec.STATES), len(spec.TARGETS)], dim=-1)
        return Gaze(heat, state, target)


def _ball_map(view: View, cells: Tensor, sigma: float) -> Tensor:
    """The ball candidates as bumps of their scores: (B, 1, cells)."""
    squared = (view.balls[:, :, None, :2] - cells[:, None]).square().sum(-1)
    return (view.balls[..., 2:] * (-squared / (2 * sigma**2)).exp()).amax(1, keepdim=True)
