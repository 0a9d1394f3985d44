"""Finds heads, from any side, and ball candidates as peaks of two centre heatmaps."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from jointgaze_engines import spec
from jointgaze_engines.networks.layers import MobileNet, conv_block

STRIDE = 8
WIDTH = 48
SIZE_UNIT = 32.0  # head height in pixels for which the network says zero


class Detector(nn.Module):
    def __init__(self, pretrained: bool = False) -> None:
        super().__init__()
        self.backbone = MobileNet(pretrained)
        self.lateral = nn.ModuleList(conv_block(c, WIDTH, 1) for c in MobileNet.channels)
        self.blend = nn.ModuleList(conv_block(WIDTH, WIDTH, 3) for _ in range(2))
        self.head = nn.Conv2d(WIDTH, 5, 3, padding=1)
        nn.init.normal_(self.head.weight, std=0.01)
        self.head.bias = nn.Parameter(torch.tensor([-4.0, -5.0, 0.0, 0.0, 0.0]))

    def maps(self, bgr: Tensor) -> Tensor:
        """Per cell: head logit, ball logit, the head's offset in its own heights, its log size."""
        *finer, x = (
            lateral(features)
            for lateral, features in zip(self.lateral, self.backbone(bgr), strict=True)
        )
        for blend, skip in zip(self.blend, reversed(finer), strict=True):
            x = blend(functional.interpolate(x, scale_factor=2.0) + skip)
        return self.head(x).float()

    def forward(self, bgr: Tensor) -> tuple[Tensor, Tensor]:
        """Take one (1, H, W, 3) picture; give heads and balls, best first, in its pixels.

        A head is (x, y, height, score) and a ball (x, y, score). Their numbers are fixed, as
        TensorRT needs: a candidate that repeats a better one scores zero.
        """
        maps = self.maps(bgr)
        heat = maps[:, :2].sigmoid()
        crests = functional.max_pool2d(heat, 3, stride=1, padding=1)
        peaks = torch.where(heat >= crests, heat, 0.0)[0].flatten(1)
        rows = torch.ones_like(heat[0, 0]).cumsum(0)
        columns = torch.ones_like(heat[0, 0]).cumsum(1)
        centres = (torch.stack([columns, rows], dim=-1).flatten(0, 1) - 0.5) * STRIDE

        scores, cells = peaks[0].topk(spec.HEAD_CANDIDATES)
        shape = maps[0, 2:].flatten(1).T[cells]
        size = shape[:, 2:].exp() * SIZE_UNIT
        xy = centres[cells] + shape[:, :2] * size
        gaps = (xy[:, None] - xy).abs().amax(-1) / torch.maximum(size, size.T)
        repeats = ((gaps < 0.4).float().tril(-1)).amax(1)
        heads = torch.cat([xy, size, (scores * (1 - repeats))[:, None]], dim=1)

        scores, cells = peaks[1].topk(spec.BALL_CANDIDATES)
        return heads, torch.cat([centres[cells], scores[:, None]], dim=1)
