"""What the attention model minimises. Each loss is a sum over a batch's pictures."""

import torch
from torch import Tensor
from torch.nn import functional

from jointgaze_engines.networks import pjat
from jointgaze_engines.networks.attention import SIGMA, Looks, Peaks
from jointgaze_engines.networks.decoder import Gaze, View
from jointgaze_engines.scoring import RIGHT_WITHIN
from jointgaze_engines.training.examples import Truth
from jointgaze_engines.training.loop import Losses

LABEL_SIGMA = 0.04


def image_losses(
    view: View,
    truth: Truth,
    gaze: Gaze,
    looks: Looks,
    cells: Tensor,
    weights: tuple[Tensor, Tensor],
) -> Losses:
    """L_AT as cross-entropy, which trains far faster than the paper's squared error.

    `weights` are those of the states and of the actions.
    """
    each = view.present.sum(1, keepdim=True).rsqrt()  # so that crowds do not rule the loss
    wanted = functional.normalize(closeness(truth.points, cells, LABEL_SIGMA), p=1, dim=-1)
    heat = -(wanted * gaze.heat.log_softmax(-1)).sum(-1)
    miss = ((looks.points - truth.points).square().sum(-1) + 1e-6).sqrt()

    def wrong(logits: Tensor, classes: Tensor, weight: Tensor | None = None) -> Tensor:
        return (functional.cross_entropy(logits.mT, classes, weight, reduction="none") * each).sum()

    return {
        "heat": (heat * truth.inside * each).sum(),
        "point": 3 * (miss * truth.inside * each).sum(),
        "state": 0.5 * wrong(gaze.state, truth.states, weights[0]),
        "target": 0.3 * wrong(gaze.target, truth.targets),
        "action": 0.3 * wrong(gaze.action, truth.actions, weights[1]),
    }


def token_losses(
    view: View, truth: Truth, tokens: pjat.Tokens, head: pjat.HeatmapHead
) -> tuple[Losses, Tensor]:
    """L_JA, and the same for each person's token at the picture's targets; also H_JA."""
    logits = head.joint_logits(tokens.joint)
    joint = functional.binary_cross_entropy_with_logits(
        logits, joint_map(truth, head.cells), truth.grouped[:, None], reduction="sum"
    )
    probes = torch.cat([truth.points, torch.rand_like(view.balls[..., :2])], dim=1)
    wanted = closeness(truth.points, probes, RIGHT_WITHIN) * truth.inside[..., None]
    known = truth.states[..., None] >= 0
    own = functional.binary_cross_entropy_with_logits(
        head.logits(tokens.people, probes), wanted, known.float(), reduction="none"
    )
    own = own.mean(-1).sum(-1) * view.present.sum(1).rsqrt()
    return {"joint": 0.05 * joint, "own": own.sum()}, logits.sigmoid()


def fusion_loss(truth: Truth, h_f: Tensor, cells: Tensor) -> Losses:
    return {"fused": 0.1 * ((h_f - joint_map(truth, cells)).square().sum(1) * truth.grouped).sum()}


def group_losses(view: View, truth: Truth, peaks: Peaks) -> Losses:
    fellows = truth.fellows
    gaps = (peaks.points.detach()[:, :, None] - truth.points[:, None]).norm(dim=-1)
    gap, nearest = gaps.where(fellows.any(-1)[:, None], 9.0).min(-1)
    members = fellows.take_along_dim(nearest[..., None], dim=1)
    real = (peaks.confidence > -30) * truth.grouped[:, None]
    on_group = (gap < 1.5 * RIGHT_WITHIN) & (real > 0)

    # At a true group's peak the question is who belongs; elsewhere, who happens to look there.
    wanted = torch.where(
        on_group[..., None], members, (gaps < RIGHT_WITHIN) * truth.inside[:, None]
    )
    weight = torch.where(on_group, 1.0, 0.15 * real)[..., None] * view.present[:, None]
    weight = weight * view.present.sum(1).rsqrt()[:, None, None]
    member = functional.binary_cross_entropy_with_logits(
        peaks.members, wanted, weight, reduction="sum"
    )

    chosen = peaks.members > 0
    overlap = (chosen & members).sum(-1) / (chosen | members).sum(-1).clamp(min=1)
    right = ((RIGHT_WITHIN - gap) / 0.015).sigmoid() * (overlap >= 0.5) * (chosen.sum(-1) >= 2)
    confidence = functional.binary_cross_entropy_with_logits(
        peaks.confidence, right, real, reduction="sum"
    )

    aim = truth.points.take_along_dim(nearest[..., None], dim=1)
    miss = ((peaks.points - aim).square().sum(-1) + 1e-6).sqrt()
    return {"member": member, "confidence": confidence, "place": 3 * (miss * on_group).sum()}


def joint_map(truth: Truth, cells: Tensor) -> Tensor:
    return (closeness(truth.points, cells, SIGMA) * truth.fellows.any(-1, keepdim=True)).amax(1)


def closeness(points: Tensor, probes: Tensor, sigma: float) -> Tensor:
    squared = (points[:, :, None] - probes[:, None]).square().sum(-1)
    return (-squared / (2 * sigma**2)).clamp(min=-30.0).exp()
