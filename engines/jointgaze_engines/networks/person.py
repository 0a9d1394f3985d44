"""Reads one person's gaze, state and action from a head crop and a body crop."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from jointgaze_engines import spec
from jointgaze_engines.networks.layers import MobileNet, conv_block

BEARINGS = 24


class PersonLogits(NamedTuple):
    bearing: Tensor  # over BEARINGS directions in the picture's plane
    depth: Tensor  # the gaze's z, before tanh
    reach: Tensor  # log distance to the target in head heights, which shapes the embedding
    state: Tensor
    action: Tensor


class CropEncoder(nn.Sequential):
    """Keeps the last feature map's layout, since where a limb or a nose lies is the signal."""

    def __init__(self, side: int, outputs: int) -> None:
        cells = math.ceil(side / 32) ** 2
        super().__init__(
            conv_block(MobileNet.channels[-1], 128, 1),
            nn.Flatten(),
            nn.Dropout(0.2),
            nn.Linear(128 * cells, outputs, bias=False),
            nn.BatchNorm1d(outputs),
            nn.ReLU(),
        )


class Person(nn.Module):
    compass: Tensor
    splits = (BEARINGS, 1, 1, len(spec.STATES), len(spec.ACTIONS))

    def __init__(self, pretrained: bool = False) -> None:
        super().__init__()
        self.head_backbone = MobileNet(pretrained)
        self.body_backbone = MobileNet(pretrained)
        self.head_encoder = CropEncoder(spec.HEAD_CROP, 128)
        self.body_encoder = CropEncoder(spec.BODY_CROP, 128)
        self.embed = nn.Sequential(
            nn.Linear(256, spec.EMBEDDING, bias=False), nn.BatchNorm1d(spec.EMBEDDING, affine=False)
        )
        self.read = nn.Linear(spec.EMBEDDING, sum(self.splits))
        angles = torch.arange(BEARINGS) * math.tau / BEARINGS
        compass = torch.stack([angles.cos(), angles.sin()], dim=1)
        self.register_buffer("compass", compass, persistent=False)

    def encode(self, heads: Tensor, bodies: Tensor) -> Tensor:
        head = self.head_encoder(self.head_backbone(heads)[-1])
        body = self.body_encoder(self.body_backbone(bodies)[-1])
        return self.embed(torch.cat([head, body], dim=1))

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
