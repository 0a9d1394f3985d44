"""Finds heads, from any side, and ball candidates as peaks of centre heatmaps."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from jointgaze_engines import spec
from jointgaze_engines.networks.dino import Dino
from jointgaze_engines.networks.layers import MobileNet, conv_block

STRIDE = 8
SIZE_UNIT = 32.0  # head height in pixels for which the network says zero
CONTEXT_SIDE = 28 * spec.PATCH

# Channels of the maps. SHAPE is the head's offset in its own heights, and its log size.
HEAD, BALL, PLAYER, SHAPE = 0, 1, 2, slice(3, 6)


class Flight(nn.Module):
    """Finds a ball by its looks and its motion. The detector's features tell it from a limb."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.fine = nn.Sequential(
            conv_block(5, 16, 6, stride=4), conv_block(16, 16, 3), conv_block(16, 32, 4, stride=2)
        )
        last = nn.Conv2d(32, 3, 3, padding=1)
        nn.init.normal_(last.weight, std=0.01)
        last.bias = nn.Parameter(torch.tensor([-5.0, 0.0, 0.0]))
        self.coarse = nn.Sequential(conv_block(32 + width, 32, 1), conv_block(32, 32, 3), last)

    def forward(self, bgr: Tensor, motion: Tensor, features: Tensor) -> Tensor:
        """Per cell: the ball's logit, and its offset in cells."""
        colour, change = (x.to(features.dtype).permute(0, 3, 1, 2) for x in (bgr, motion))
        fine = self.fine(torch.cat([colour / 128, change * (3 / 128)], dim=1))
        return self.coarse(torch.cat([fine, features], dim=1)).float()


class Detector(nn.Module):
    """Outputs are in the input's pixels, best first. Their numbers are fixed, as TensorRT needs."""

    def __init__(self, tier: spec.Tier, pretrained: bool = False) -> None:
        super().__init__()
        self.tier, width = tier, tier.detector_width
        self.backbone = MobileNet(pretrained)
        self.lateral = nn.ModuleList(conv_block(c, width, 1) for c in MobileNet.channels)
        self.blend = nn.ModuleList(conv_block(width, width, 3) for _ in range(2))
        self.head = nn.Conv2d(width, 6, 3, padding=1)
        nn.init.normal_(self.head.weight, std=0.01)
        self.head.bias = nn.Parameter(torch.tensor([-4.0, -5.0, 0.0, 0.0, 0.0, 0.0]))
        if tier.vit_everywhere:
            self.context_backbone = Dino(tier.vit, CONTEXT_SIDE)
            self.context = conv_block(self.context_backbone.width, width, 1)
        else:
            self.flight = Flight(width)

    def features(self, bgr: Tensor) -> Tensor:
        fine, middle, x = (
            lateral(features)
            for lateral, features in zip(self.lateral, self.backbone(bgr), strict=True)
        )
        if self.tier.vit_everywhere:
            middle = middle + self.context(self.context_backbone(bgr, zoom=spec.PATCH / 16))
        for blend, skip in zip(self.blend, (middle, fine), strict=True):
            x = blend(functional.interpolate(x, scale_factor=2.0) + skip)
        return x

    def forward(self, bgr: Tensor) -> tuple[Tensor, Tensor]:
        """Take (B, H, W, 3) pictures; give heads (x, y, height, score) and balls (x, y, score)."""
        maps = self.head(self.features(bgr)).float()
        return _heads(maps, maps[:, HEAD].sigmoid()), _balls(maps)

    def sports(self, bgr: Tensor, motion: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The players' heads without the crowd's; balls by looks alone; and balls in flight."""
        features = self.features(bgr)
        maps, flight = self.head(features).float(), self.flight(bgr, motion, features)
        playing = (2 * maps[:, PLAYER].sigmoid()).clamp(max=1.0)
        scores, xy, offsets = _peaks(flight[:, 0].sigmoid(), flight[:, 1:], spec.BALL_CANDIDATES)
        flying = torch.cat([xy + offsets * STRIDE, scores], dim=-1)
        return _heads(maps, maps[:, HEAD].sigmoid() * playing), _balls(maps), flying


def _heads(maps: Tensor, heat: Tensor) -> Tensor:
    """A candidate that repeats a better one scores zero."""
    scores, xy, shape = _peaks(heat, maps[:, SHAPE], spec.HEAD_CANDIDATES)
    size = shape[..., 2:].exp() * SIZE_UNIT
    xy = xy + shape[..., :2] * size
    gaps = (xy[:, :, None] - xy[:, None]).abs().amax(-1) / torch.maximum(size, size.transpose(1, 2))
    repeats = (gaps < 0.4).float().tril(-1).amax(-1, keepdim=True)
    return torch.cat([xy, size, scores * (1 - repeats)], dim=-1)


def _balls(maps: Tensor) -> Tensor:
    scores, xy, _ = _peaks(maps[:, BALL].sigmoid(), maps[:, :1], spec.BALL_CANDIDATES)
    return torch.cat([xy, scores], dim=-1)


def _peaks(heat: Tensor, values: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The highest crests of (B, H, W) maps: their heights, their pixels, and the values there."""
    heat = heat[:, None]
    crests = functional.max_pool2d(heat, 3, stride=1, padding=1)
    scores, cells = torch.where(heat >= crests, heat, 0.0).flatten(1).topk(count)
    ones = torch.ones_like(heat)
    known = [(ones.cumsum(3) - 0.5) * STRIDE, (ones.cumsum(2) - 0.5) * STRIDE, values]
    rows = torch.cat(known, dim=1).flatten(2).transpose(1, 2)
    picked = rows.gather(1, cells[..., None].expand(-1, -1, rows.shape[-1]))
    return scores[..., None], picked[..., :2], picked[..., 2:]
