"""Reads one person's gaze, state and action from a head crop and a body crop."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from jointgaze_engines import spec
from jointgaze_engines.networks.dino import Dino
from jointgaze_engines.networks.layers import MobileNet, conv_block

BEARINGS = 24
WIDTH = 128


class PersonLogits(NamedTuple):
    bearing: Tensor  # over BEARINGS directions in the picture's plane
    depth: Tensor  # the gaze's z, before tanh
    reach: Tensor  # log distance to the target in head heights, which shapes the embedding
    state: Tensor
    action: Tensor


class CropEncoder(nn.Sequential):
    """Keeps the last feature map's layout, since where a limb or a nose lies is the signal."""

    def __init__(self, reduce: nn.Module, values: int) -> None:
        super().__init__(
            reduce,
            nn.Flatten(),
            nn.Dropout(0.2),
            nn.Linear(values, WIDTH, bias=False),
            nn.BatchNorm1d(WIDTH),
            nn.ReLU(),
        )


class MobileEncoders(nn.Module):
    """A small network for the head, and another for the body."""

    def __init__(self, tier: spec.Tier, pretrained: bool) -> None:
        super().__init__()
        self.backbones = nn.ModuleList(MobileNet(pretrained) for _ in range(2))
        self.encoders = nn.ModuleList(
            CropEncoder(
                conv_block(MobileNet.channels[-1], WIDTH, 1), WIDTH * math.ceil(side / 32) ** 2
            )
            for side in (tier.head_crop, tier.body_crop)
        )

    def forward(self, *crops: Tensor) -> list[Tensor]:
        parts = zip(self.backbones, self.encoders, crops, strict=True)
        return [encoder(backbone(crop)[-1]) for backbone, encoder, crop in parts]


class DinoEncoders(nn.Module):
    """One transformer for both crops."""

    def __init__(self, tier: spec.Tier) -> None:
        super().__init__()
        self.backbone = Dino(tier.vit, tier.head_crop)
        cells = (tier.head_crop // spec.PATCH // 2) ** 2
        self.encoders = nn.ModuleList(
            CropEncoder(
                nn.Sequential(conv_block(self.backbone.width, 64, 1), nn.AvgPool2d(2)), 64 * cells
            )
            for _ in range(2)
        )

    def forward(self, *crops: Tensor) -> list[Tensor]:
        both = self.backbone(torch.stack([crop.float() for crop in crops], dim=1).flatten(0, 1))
        return [encoder(both[first::2]) for first, encoder in enumerate(self.encoders)]


class Person(nn.Module):
    compass: Tensor
    splits = (BEARINGS, 1, 1, len(spec.STATES), len(spec.ACTIONS))

    def __init__(self, tier: spec.Tier, pretrained: bool = False) -> None:
        super().__init__()
        self.tier = tier
        self.crops = DinoEncoders(tier) if tier.vit_everywhere else MobileEncoders(tier, pretrained)
        self.embed = nn.Sequential(
            nn.Linear(2 * WIDTH, spec.EMBEDDING, bias=False),
            nn.BatchNorm1d(spec.EMBEDDING, affine=False),
        )
        self.read = nn.Linear(spec.EMBEDDING, sum(self.splits))
        angles = torch.arange(BEARINGS) * math.tau / BEARINGS
        compass = torch.stack([angles.cos(), angles.sin()], dim=1)
        self.register_buffer("compass", compass, persistent=False)

    def encode(self, heads: Tensor, bodies: Tensor) -> Tensor:
        return self.embed(torch.cat(self.crops(heads, bodies), dim=1))

    def logits(self, embedding: Tensor) -> PersonLogits:
        return PersonLogits(*self.read(embedding).float().split(self.splits, dim=-1))

    def planar_gaze(self, bearing: Tensor) -> Tensor:
        """The mean of the bearings: its length, 0 to 1, is the certainty of its direction."""
        return bearing.softmax(-1) @ self.compass.float()

    def describe(self, embedding: Tensor) -> Tensor:
        logits = self.logits(embedding)
        gaze = [self.planar_gaze(logits.bearing), logits.depth.tanh()]
        classes = [logits.state.softmax(-1), logits.action.softmax(-1)]
        return torch.cat([*gaze, *classes, embedding.float()], dim=-1)

    def forward(self, heads: Tensor, bodies: Tensor) -> Tensor:
        """Take (N, side, side, 3) crops; give each person's traits, in the columns of `spec`."""
        return self.describe(self.encode(heads, bodies))
