"""Trains the image branch and PJAT apart, then together with fusion and the group heads."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from jointgaze_engines import spec
from jointgaze_engines.groups import choose_groups
from jointgaze_engines.networks.attention import SIGMA, Attention, Looks, Peaks, mean_map
from jointgaze_engines.networks.person import Person
from jointgaze_engines.networks.pjat import Tokens
from jointgaze_engines.networks.scene import Gaze, View
from jointgaze_engines.scoring import RIGHT_WITHIN, average_precision, match_groups, mean_recall
from jointgaze_engines.training import scenes
from jointgaze_engines.training.features import Features, fit_noise
from jointgaze_engines.training.loop import Losses, Run, Schedule, fit
from jointgaze_engines.training.scenes import Truth

log = logging.getLogger(__name__)

GAZE_STEPS = 3_000
PJAT_STEPS = 3_000
JOINT_STEPS = 2_500
BATCH = 32
PEAKS = 5
LABEL_SIGMA = 0.04
STATE_WEIGHTS = (1.0, 1.3, 1.3, 0.7)


def train_attention(features: list[Features], person: Person, run: Run) -> Attention:
    trainer = Trainer(features, person, run)
    model = trainer.model
    for name, losses, social, validate, schedule in (
        ("gaze", trainer.gaze_losses, False, trainer.gaze_figures, (GAZE_STEPS, 3e-3, 0.1)),
        ("pjat", trainer.pjat_losses, True, trainer.pjat_figures, (PJAT_STEPS, 3e-3, 0.01)),
        ("joint", trainer.joint_losses, True, trainer.joint_figures, (JOINT_STEPS, 2e-3, 0.1)),
    ):
        step = trainer.step(losses, social, with_features=name != "pjat")
        fit(name, model, step, validate, Schedule(*schedule), run)
    trainer.calibrate()
    return model


class Trainer:
    def __init__(self, features: list[Features], person: Person, run: Run) -> None:
        self.model = run.first_weights(Attention)
        self.person = person
        self.noise = fit_noise(features, person)
        self.training = [f for f in features if not f.photo.held_out]
        self.checks = scenes.by_size([scenes.plain_scene(f) for f in features if f.photo.held_out])

    def step(
        self, losses: Callable[[View, Truth], Losses], social: bool, with_features: bool
    ) -> Callable[[np.random.Generator], Losses]:
        """One step's losses. A `social` stage draws mostly photos of several people."""
        shares = np.array(
            [0.2 if social and len(f.photo.people) < 2 else 1.0 for f in self.training]
        )
        neck = self.model.neck if with_features else None

        def step(rng: np.random.Generator) -> Losses:
            picks = rng.choice(len(self.training), (BATCH, 2), p=shares / shares.sum())
            drawn = [scenes.random_scene(self.training[a], self.training[b], rng) for a, b in picks]
            parts = defaultdict(list)
            for batch in scenes.by_size(drawn):
                for key, loss in losses(
                    *scenes.collate(batch, neck, self.person, self.noise)
                ).items():
                    parts[key].append(loss)
            return {key: torch.stack(each).sum() / BATCH for key, each in parts.items()}

        return step

    # Each loss below is a sum over the batch's scenes.

    def gaze_losses(self, view: View, truth: Truth) -> Losses:
        gaze = self.model.decoder(view)
        return self._image_losses(view, truth, gaze, self.model.looks(gaze))

    def pjat_losses(self, view: View, truth: Truth) -> Losses:
        return self._token_losses(view, truth, self.model.encoder(view))[0]

    def joint_losses(self, view: View, truth: Truth) -> Losses:
        model = self.model
        gaze, tokens = model.decoder(view), model.encoder(view)
        looks = model.looks(gaze)
        token_losses, h_ja = self._token_losses(view, truth, tokens)
        h_f = model.heatmap.fuse(h_ja, mean_map(looks.maps, view.present), view.scene)
        peaks = model.peaks(view, looks, tokens, h_f, PEAKS)
        return {
            **self._image_losses(view, truth, gaze, looks),
            **token_losses,
            "fused": 0.1 * (h_f - self._joint_map(truth)).square().sum(),
            **_group_losses(view, truth, peaks),
        }

    def _image_losses(self, view: View, truth: Truth, gaze: Gaze, looks: Looks) -> Losses:
        """L_AT as cross-entropy, which trains far faster than the paper's squared error."""
        each = view.present.sum(1, keepdim=True).rsqrt()  # so that crowds do not rule the loss
        wanted = functional.normalize(self._bumps(truth.points, LABEL_SIGMA), p=1, dim=-1)
        heat = -(wanted * gaze.heat.log_softmax(-1)).sum(-1)
        miss = ((looks.points - truth.points).square().sum(-1) + 1e-6).sqrt()
        weights = gaze.state.new_tensor(STATE_WEIGHTS)
        state = functional.cross_entropy(gaze.state.mT, truth.states, weights, reduction="none")
        target = functional.cross_entropy(gaze.target.mT, truth.targets, reduction="none")
        return {
            "heat": (heat * truth.inside * each).sum(),
            "point": 3 * (miss * truth.inside * each).sum(),
            "state": 0.5 * (state * each).sum(),
            "target": 0.3 * (target * each).sum(),
        }

    def _token_losses(self, view: View, truth: Truth, tokens: Tokens) -> tuple[Losses, Tensor]:
        """L_JA, and the same for each person's token at the scene's targets; also H_JA."""
        head = self.model.heatmap
        logits = head.joint_logits(tokens.joint)
        joint = functional.binary_cross_entropy_with_logits(
            logits, self._joint_map(truth), reduction="sum"
        )
        probes = torch.cat([truth.points, torch.rand_like(view.balls[..., :2])], dim=1)
        wanted = _closeness(truth.points, probes, RIGHT_WITHIN) * truth.inside[..., None]
        own = functional.binary_cross_entropy_with_logits(
            head.logits(tokens.people, probes), wanted, view.present[..., None], reduction="none"
        )
        own = own.mean(-1).sum(-1) * view.present.sum(1).rsqrt()
        return {"joint": 0.05 * joint, "own": own.sum()}, logits.sigmoid()

    def _bumps(self, points: Tensor, sigma: float) -> Tensor:
        return _closeness(points, self.model.heatmap.cells, sigma)

    def _joint_map(self, truth: Truth) -> Tensor:
        return (self._bumps(truth.points, SIGMA) * _fellows(truth).any(-1, keepdim=True)).amax(1)

    def _held_out(self) -> Iterator[tuple[View, Truth]]:
        return (scenes.collate(batch, self.model.neck, self.person, 0.0) for batch in self.checks)

    def gaze_figures(self) -> dict[str, float]:
        misses, guessed, states = [np.nan] * (not self.checks), [], []
        for view, truth in self._held_out():
            looks = self.model.looks(self.model.decoder(view))
            misses += (looks.points - truth.points).norm(dim=-1)[truth.inside].tolist()
            known = (truth.states >= 0) & (truth.states != spec.STATES.index("unknown"))
            guessed += looks.states.argmax(-1)[known].tolist()
            states += truth.states[known].tolist()
        recall = mean_recall(np.array(guessed), np.array(states))
        return {"gaze_l2": float(np.mean(misses)), "state_recall": recall}

    def pjat_figures(self) -> dict[str, float]:
        misses = []
        for view, truth in self._held_out():
            h_ja = self._token_losses(view, truth, self.model.encoder(view))[1]
            gaps = (self.model.peak(h_ja)[:, None] - truth.points).norm(dim=-1)
            nearest = gaps.where(_fellows(truth).any(-1), torch.inf).amin(1)
            misses += nearest[nearest.isfinite()].tolist()
        return {"peak_l2": float(np.mean(misses or [np.nan]))}

    def joint_figures(self) -> dict[str, float]:
        scored, positives, presence = self._held_out_groups()
        figures = self.gaze_figures() | {"group_ap": average_precision(scored, positives)}
        if presence:
            best, any_true = np.array(presence).T
            accuracy, at = max(
                (np.mean((best > t) == any_true), t) for t in np.arange(0.05, 0.7, 0.025)
            )
            figures |= {"presence_accuracy": float(accuracy), "at_confidence": float(at)}
        return figures

    def _held_out_groups(self) -> tuple[list[tuple[float, bool]], int, list[tuple[float, bool]]]:
        """Each chosen group's confidence and rightness; the number of true groups; and for each
        photo of several people, its best confidence and whether it has a group."""
        scored: list[tuple[float, bool]] = []
        model, positives, presence = self.model, 0, []
        for view, truth in self._held_out():
            looks, tokens = model.looks(model.decoder(view)), model.encoder(view)
            h_f = model.heatmap(tokens.joint, mean_map(looks.maps, view.present), view.scene)
            peaks = model.peaks(view, looks, tokens, h_f, spec.MAX_GROUPS)
            confidence = model.confidence(peaks)
            for i in (view.present.sum(1) >= 2).nonzero()[:, 0].tolist():
                fellows = _fellows(truth)[i]
                true = [
                    (truth.points[i, first].tolist(), set(row.nonzero()[:, 0].tolist()))
                    for first, row in enumerate(fellows)
                    if row.any() and not row[:first].any()
                ]
                sure, membership = (
                    confidence[i].cpu().numpy(),
                    peaks.members[i].sigmoid().cpu().numpy(),
                )
                chosen = choose_groups(sure, membership, least_confidence=1e-3)
                found = [(peaks.points[i, peak].tolist(), set(members)) for peak, members in chosen]
                scores = [float(sure[peak]) for peak, _ in chosen]
                scored += zip(scores, match_groups(found, true), strict=True)
                positives += len(true)
                presence.append((max(scores, default=0.0), bool(true)))
        return scored, positives, presence

    def calibrate(self) -> None:
        """Platt scaling on held-out photos: a confidence of 0.6 should be right 6 times in 10."""
        with torch.no_grad():
            scored = self._held_out_groups()[0]
        if len(scored) < 100:
            log.warning("too few held-out groups to calibrate their confidence")
            return
        confidence, right = torch.tensor(scored).T
        line = torch.tensor([1.0, 0.0], requires_grad=True)
        optimiser = torch.optim.LBFGS([line], line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimiser.zero_grad()
            logits = confidence.logit(1e-6) * line[0] + line[1]
            value = functional.binary_cross_entropy_with_logits(logits, right)
            value.backward()
            return value

        optimiser.step(loss)
        self.model.calibration.copy_(line.detach())
        with torch.no_grad():
            log.info("calibrated: %s", {k: round(v, 3) for k, v in self.joint_figures().items()})


def _closeness(points: Tensor, probes: Tensor, sigma: float) -> Tensor:
    return (-torch.cdist(points, probes).square() / (2 * sigma**2)).clamp(min=-30.0).exp()


def _fellows(truth: Truth) -> Tensor:
    """(B, N, N): each person's group, themselves included; empty if nobody else is left in it."""
    same = (truth.groups[:, :, None] == truth.groups[:, None]) & (truth.groups >= 0)[..., None]
    return same & (same.sum(-1, keepdim=True) >= 2)


def _group_losses(view: View, truth: Truth, peaks: Peaks) -> Losses:
    fellows = _fellows(truth)
    gaps = torch.cdist(peaks.points.detach(), truth.points)
    gap, nearest = gaps.where(fellows.any(-1)[:, None], 9.0).min(-1)
    members = fellows.take_along_dim(nearest[..., None], dim=1)
    real = peaks.confidence > -30
    on_group = (gap < 1.5 * RIGHT_WITHIN) & real

    # At a true group's peak the question is who belongs; elsewhere, who happens to look there.
    wanted = torch.where(
        on_group[..., None], members, (gaps < RIGHT_WITHIN) & truth.inside[:, None]
    )
    weight = torch.where(on_group, 1.0, 0.15 * real)[..., None] * view.present[:, None]
    weight = weight * view.present.sum(1).rsqrt()[:, None, None]
    member = functional.binary_cross_entropy_with_logits(
        peaks.members, wanted.float(), weight, reduction="sum"
    )

    chosen = peaks.members > 0
    overlap = (chosen & members).sum(-1) / (chosen | members).sum(-1).clamp(min=1)
    right = ((RIGHT_WITHIN - gap) / 0.015).sigmoid() * (overlap >= 0.5) * (chosen.sum(-1) >= 2)
    confidence = functional.binary_cross_entropy_with_logits(
        peaks.confidence, right * real, reduction="sum"
    )

    aim = truth.points.take_along_dim(nearest[..., None], dim=1)
    miss = ((peaks.points - aim).square().sum(-1) + 1e-6).sqrt()
    return {"member": member, "confidence": confidence, "place": 3 * (miss * on_group).sum()}
