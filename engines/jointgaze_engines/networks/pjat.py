"""PJAT (Nakatani et al., ICCV 2023): people as tokens, a pixelwise head, and learned fusion."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from jointgaze_engines import spec
from jointgaze_engines.networks.decoder import View
from jointgaze_engines.networks.layers import Layer, cell_centres, mlp

WIDTH = 32
HEADS = 2
COORDINATE_GAIN = 6.0  # spreads 0..1 over the range in which a fresh layer's ReLUs bend


class Tokens(NamedTuple):
    joint: Tensor  # (B, WIDTH)
    people: Tensor  # (B, N, WIDTH)


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = mlp(spec.ACTION.stop + 5, 2 * WIDTH, WIDTH)
        self.token = nn.Parameter(torch.randn(1, 1, WIDTH))
        self.layers = nn.ModuleList(Layer(WIDTH, HEADS) for _ in range(2))

    def forward(self, view: View) -> Tokens:
        # Beyond the paper's position, gaze and action: head size, state and the picture's shape.
        shape = view.stretch.log()[:, None] + torch.zeros_like(view.centres)
        position = [(view.centres - 0.5) * COORDINATE_GAIN, view.sizes.log() + 2.3, shape]
        people = self.embed(
            torch.cat([*position, view.traits[..., : spec.ACTION.stop] * 2], dim=-1)
        )
        tokens = torch.cat([self.token.expand(people.shape[0], -1, -1), people], dim=1)
        present = torch.cat([torch.ones_like(view.present[:, :1]), view.present], dim=1)
        for layer in self.layers:
            tokens = layer(tokens, present)
        return Tokens(tokens[:, 0], tokens[:, 1:])


class HeatmapHead(nn.Module):
    """The pixelwise MLP, which makes H_JA, and its fusion with H_AT into H_F."""

    cells: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("cells", cell_centres(spec.HEATMAP_SIDE)[None], persistent=False)
        # One layer on the concatenation of token and (x, y), split so the token's half runs once.
        self.from_token = nn.Linear(WIDTH, WIDTH)
        self.from_point = nn.Linear(2, WIDTH, bias=False)
        self.hidden = nn.Linear(WIDTH, WIDTH)
        self.output = nn.Linear(WIDTH, 1)
        nn.init.constant_(self.output.bias, -4.0)
        self.fusion = nn.Parameter(torch.zeros(len(spec.SCENES), 2))

    def locate(self, points: Tensor) -> Tensor:
        return self.from_point((points - 0.5) * COORDINATE_GAIN)

    def logits(self, tokens: Tensor, points: Tensor) -> Tensor:
        """How much each of (B, T, WIDTH) tokens attends to each of (B, P, 2) points: (B, T, P)."""
        x = (self.from_token(tokens)[:, :, None] + self.locate(points)[:, None]).relu()
        return self.output(self.hidden(x).relu())[..., 0]

    def weights(self, scene: Tensor) -> Tensor:
        """W_JA and W_AT for a one-hot kind of scene: (B, 2)."""
        return scene @ self.fusion.softmax(1)

    def fuse(self, h_ja: Tensor, h_at: Tensor, scene: Tensor) -> Tensor:
        weights = self.weights(scene)
        return weights[:, :1] * h_ja + weights[:, 1:] * h_at

    def joint_logits(self, joint: Tensor) -> Tensor:
        """H_JA before its sigmoid: (B, HEATMAP_SIDE ** 2)."""
        return self.logits(joint[:, None], self.cells)[:, 0]

    def forward(self, joint: Tensor, h_at: Tensor, scene: Tensor) -> Tensor:
        """H_F, from the joint-attention token."""
        return self.fuse(self.joint_logits(joint).sigmoid(), h_at, scene)
