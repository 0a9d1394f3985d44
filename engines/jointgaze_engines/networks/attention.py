"""The image branch, PJAT and fusion as one model, and the groups at the peaks of its heatmap."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from jointgaze_engines import spec
from jointgaze_engines.networks import pjat
from jointgaze_engines.networks.decoder import Gaze, GazeDecoder, View
from jointgaze_engines.networks.layers import mlp

SIDE = spec.HEATMAP_SIDE
SIGMA = 0.05  # of the Gaussian around a joint attention point, which sets every heatmap's scale
POINT_POWER = 1.5  # a person's point is the mean of their heatmap raised to this
PEAK_POWER = 4.0
PEAK_WINDOW = 0.07


class Looks(NamedTuple):
    """What each person looks at, by the image branch."""

    maps: Tensor  # (B, N, SIDE ** 2), 0 to 1; their mean is H_AT
    points: Tensor  # (B, N, 2)
    states: Tensor  # (B, N, len(spec.STATES)) probabilities
    targets: Tensor  # (B, N, len(spec.TARGETS)) probabilities
    actions: Tensor  # (B, N, len(spec.ACTIONS)) probabilities


class Peaks(NamedTuple):
    """Candidate groups, one at each of the K highest peaks of H_F."""

    points: Tensor  # (B, K, 2), between cells
    members: Tensor  # (B, K, N) logits
    confidence: Tensor  # (B, K) logits


class Attention(nn.Module):
    blur: Tensor
    calibration: Tensor

    def __init__(self, tier: spec.Tier) -> None:
        super().__init__()
        self.tier = tier
        self.decoder = GazeDecoder(tier)
        self.encoder = pjat.Encoder()
        self.heatmap = pjat.HeatmapHead()
        self.evidence = mlp(21, 48, 24)
        self.member = nn.Linear(24, 1)
        self.landmark = nn.Sequential(nn.Dropout(0.3), nn.Linear(tier.scene_width + pjat.WIDTH, 8))
        self.judge = mlp(24 + 8 + 7, 48, 1)
        steps = torch.arange(SIDE) / SIDE
        blur = (-(steps[:, None] - steps).square() / (2 * SIGMA**2)).exp()
        self.register_buffer("blur", blur, persistent=False)
        # Slope and offset of the confidence logit, fitted on photos that training never saw.
        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))

    def looks(self, gaze: Gaze) -> Looks:
        """Turn each distribution into the Gaussian that it expects, so that fusion adds likes."""
        states = gaze.state.softmax(-1)
        spread = self.blur @ gaze.heat.softmax(-1).reshape(-1, SIDE, SIDE) @ self.blur
        points = (gaze.heat * POINT_POWER).softmax(-1) @ self.heatmap.cells
        maps = spread.reshape_as(gaze.heat) * states[..., :1]
        return Looks(maps, points, states, gaze.target.softmax(-1), gaze.action.softmax(-1))

    def peak(self, h_f: Tensor) -> Tensor:
        """The highest point of H_F, between cells: (B, 2)."""
        top = self.heatmap.cells[0][h_f.topk(1).indices]
        return self._centroid(h_f[:, None], self._window(top))[:, 0]

    def peaks(
        self, view: View, looks: Looks, tokens: pjat.Tokens, h_f: Tensor, count: int
    ) -> Peaks:
        grid = h_f.reshape(-1, 1, SIDE, SIDE)
        crests = functional.max_pool2d(grid, 3, stride=1, padding=1).flatten(1)
        heights, cells = torch.where(h_f >= crests, h_f, h_f - 2).topk(count)
        heights = heights.clamp(min=0.0)
        seeds = self.heatmap.cells[0][cells]
        window = self._window(seeds)

        hidden = self.evidence(self._evidence(view, looks, seeds, window)).relu()
        read = self.heatmap.logits(tokens.people, seeds).transpose(-1, -2)
        present = view.present[:, None]
        members = self.member(hidden)[..., 0] + (read + 4) / 4 - (1 - present) * 1e4
        weights = members.sigmoid()
        total = weights.sum(-1, keepdim=True) + 1e-3

        # A plain mean drowns a pair among twelve people, so H_AT is made again from the members.
        h_at = weights @ looks.maps / total
        change = h_at - mean_map(looks.maps, view.present)[:, None]
        own = h_f[:, None] + self.heatmap.weights(view.scene)[:, None, 1:] * change
        points = self._centroid(own, window)

        coarse = functional.interpolate(
            window.reshape(-1, count, SIDE, SIDE), size=self.tier.grid, mode="bilinear"
        ).flatten(2)
        seen = coarse @ view.features.flatten(2).transpose(-1, -2) / coarse.sum(-1, keepdim=True)
        token = tokens.joint[:, None].expand(-1, count, -1)
        surest = torch.cat([weights, total * 0, total * 0], dim=-1).topk(3).values  # N may be 1
        strength = [heights[..., None], (own * window).amax(-1, keepdim=True), total / 10]
        summary = [
            (weights[..., None] * hidden).sum(2) / total,
            self.landmark(torch.cat([seen, token], dim=-1)),
            surest * 2,
            (torch.cat(strength, dim=-1) + 0.01).log() + 2,
            heights[..., None] / (heights[:, :1, None] + 1e-6),
        ]
        confidence = self.judge(torch.cat(summary, dim=-1))[..., 0]
        # Fewer than `count` cells may be peaks; the rest must not become groups.
        return Peaks(points, members, torch.where(heights > 0, confidence, -30.0))

    def confidence(self, peaks: Peaks) -> Tensor:
        """The probability that each peak, with its members, is a true group."""
        return (peaks.confidence * self.calibration[0] + self.calibration[1]).sigmoid()

    def _evidence(self, view: View, looks: Looks, seeds: Tensor, window: Tensor) -> Tensor:
        """What speaks for each person attending to each peak: (B, K, N, features)."""
        maps = looks.maps * view.present[..., None]
        near = window @ maps.transpose(-1, -2) / window.sum(-1, keepdim=True)
        sharp = window**4
        at = sharp @ maps.transpose(-1, -2) / sharp.sum(-1, keepdim=True)
        _, _, distance, cosine = (x.transpose(-1, -2) for x in view.rays(seeds))
        miss = ((seeds[:, :, None] - looks.points[:, None]).square().sum(-1) + 1e-5).sqrt()
        rest = near.sum(-1, keepdim=True) - near
        crowd = view.present.sum(1)[:, None, None]
        size = view.sizes.transpose(-1, -2)
        on_head = (-(distance / size).square()).exp() * view.present[:, None]
        pairs = [
            (near + 1e-3).log() / 2 + 1, near * 4, at * 3, at / (maps.amax(-1)[:, None] + 1e-4),
            miss * 4, (1 - cosine + 1e-2).log() / 2, distance * 2, (distance / size).log() / 2,
            (rest + 1e-3).log() / 2 + 1, rest * 4 / crowd, on_head.amax(-1, keepdim=True) - on_head,
        ]  # fmt: skip
        certainty = view.traits[..., spec.GAZE].norm(dim=-1, keepdim=True)
        person = [looks.states, looks.targets[..., :4], certainty, view.sizes.log() + 2.3]
        each = torch.cat(person, dim=-1)[:, None].expand(-1, seeds.shape[1], -1, -1)
        return torch.cat([torch.stack(pairs, dim=-1), each], dim=-1)

    def _window(self, seeds: Tensor) -> Tensor:
        squared = (seeds[:, :, None] - self.heatmap.cells[:, None]).square().sum(-1)
        return (-(squared / (2 * PEAK_WINDOW**2)).clamp(max=20.0)).exp()

    def _centroid(self, maps: Tensor, window: Tensor) -> Tensor:
        sharp = PEAK_POWER * maps.clamp(min=1e-6).log() + window.log()
        return sharp.softmax(-1) @ self.heatmap.cells


def mean_map(maps: Tensor, present: Tensor) -> Tensor:
    """H_AT: the mean of the people's heatmaps."""
    return (present[:, None] @ maps)[:, 0] / present.sum(1, keepdim=True).clamp(min=1.0)
