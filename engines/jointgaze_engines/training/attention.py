"""Trains PJAT alone, then together with the image branch, fusion and the group heads."""

import logging
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from jointgaze_engines import spec
from jointgaze_engines.groups import choose_groups
from jointgaze_engines.labels import Label
from jointgaze_engines.networks.attention import Attention, mean_map
from jointgaze_engines.networks.decoder import View
from jointgaze_engines.networks.person import Person
from jointgaze_engines.networks.scene import Scene
from jointgaze_engines.scoring import average_precision, match_groups
from jointgaze_engines.training import examples, losses
from jointgaze_engines.training.examples import Truth
from jointgaze_engines.training.features import Features, fit_noise, with_tokens
from jointgaze_engines.training.loop import Arrays, Losses, Run, Schedule, fit
from jointgaze_engines.training.person import action_weights, class_recall
from jointgaze_engines.training.photos import Lottery

log = logging.getLogger(__name__)

PJAT_SCHEDULE = Schedule(1_200, 4e-3, 0.01)
JOINT_SCHEDULES = {
    "fast": Schedule(4_000, 3e-3, 0.1, backbone_share=0.15),
    "accurate": Schedule(3_000, 2e-3, 0.1, backbone_share=0.12),
}
BATCHES = {"fast": 96, "accurate": 40}
PJAT_BATCH = 128
PEAKS = 5
STATE_WEIGHTS = (1.0, 1.3, 1.3, 0.7)


def train_attention(features: list[Features], person: Person, run: Run) -> tuple[Scene, Attention]:
    trainer = Trainer(features, person, run)
    if run.start is None:
        draw = trainer.batches(run.batch(PJAT_BATCH), side=None)
        fit("pjat", trainer.model, draw, trainer.pjat_losses, dict, PJAT_SCHEDULE, run)
    draw = trainer.batches(run.batch(BATCHES[run.tier.name]), run.tier.scene_side)
    both = nn.ModuleDict({"scene": trainer.scene, "attention": trainer.model})
    fit(
        "joint",
        both,
        draw,
        trainer.joint_losses,
        trainer.figures,
        JOINT_SCHEDULES[run.tier.name],
        run,
    )
    trainer.calibrate()
    return trainer.scene, trainer.model


class Trainer:
    def __init__(self, features: list[Features], person: Person, run: Run) -> None:
        self.scene, self.model = run.first_weights(Scene), run.first_weights(Attention)
        if not run.adapt:
            features = with_tokens(features, self.scene, run)
        self._person, self._run = person, run
        self._noise = fit_noise(features, person)
        self._training = [f for f in features if not f.photo.held_out]
        held_out = (examples.plain_example(f) for f in features if f.photo.held_out)
        self._checks = [example for example in held_out if example.people]
        actions = action_weights([p.action for f in self._training for p in f.photo.people])
        self._weights = torch.tensor(STATE_WEIGHTS, device=run.device), actions.to(run.device)

    def batches(self, count: int, side: int | None) -> Callable[[np.random.Generator], Arrays]:
        return partial(
            draw_batch, self._training, lottery(self._training, side is None), count, side
        )

    def pjat_losses(self, *batch: Tensor) -> Losses:
        view, truth = examples.to_view(list(batch), None, self._person, self._noise)
        parts = losses.token_losses(view, truth, self.model.encoder(view), self.model.heatmap)[0]
        return {key: loss / len(view.heads) for key, loss in parts.items()}

    def joint_losses(self, *batch: Tensor) -> Losses:
        view, truth = examples.to_view(list(batch), self.scene, self._person, self._noise)
        model, cells = self.model, self.model.heatmap.cells
        gaze, tokens = model.decoder(view), model.encoder(view)
        looks = model.looks(gaze)
        parts, h_ja = losses.token_losses(view, truth, tokens, model.heatmap)
        h_f = model.heatmap.fuse(h_ja, mean_map(looks.maps, view.present), view.scene)
        parts |= losses.image_losses(view, truth, gaze, looks, cells, self._weights)
        parts |= losses.fusion_loss(truth, h_f, cells)
        parts |= losses.group_losses(view, truth, model.peaks(view, looks, tokens, h_f, PEAKS))
        return {key: loss / len(view.heads) for key, loss in parts.items()}

    def figures(self) -> dict[str, float]:
        return self._validate()[0] if self._checks else {}

    def _held_out(self) -> Iterator[tuple[View, Truth]]:
        count, side = self._run.batch(64), self._run.tier.scene_side
        batches = self._run.prepared(
            lambda first: examples.collate(self._checks[first : first + count], side),
            range(0, len(self._checks), count),
        )
        return (examples.to_view(batch, self.scene, self._person, 0.0) for batch in batches)

    def _validate(self) -> tuple[dict[str, float], list[tuple[float, bool]]]:
        """Figures on the held-out photos, and each chosen group's confidence and rightness."""
        scored: list[tuple[float, bool]] = []
        model, people, presence, positives = self.model, [], [], 0
        for view, truth in self._held_out():
            looks, tokens = model.looks(model.decoder(view)), model.encoder(view)
            misses = (looks.points - truth.points).norm(dim=-1)[truth.inside > 0]
            classes = looks.states, truth.states, looks.actions, truth.actions
            people.append([misses, *(x.flatten(0, 1) for x in classes)])
            h_f = model.heatmap(tokens.joint, mean_map(looks.maps, view.present), view.scene)
            peaks = model.peaks(view, looks, tokens, h_f, spec.MAX_GROUPS)
            asked = (view.present.sum(1) >= 2) & (truth.grouped > 0)
            columns = (
                model.confidence(peaks),
                peaks.members.sigmoid(),
                peaks.points,
                truth.fellows,
                truth.points,
            )
            for sure, membership, points, fellows, aims in zip(
                *(x[asked].cpu().numpy() for x in columns), strict=True
            ):
                true = [
                    (aims[first].tolist(), set(np.flatnonzero(row).tolist()))
                    for first, row in enumerate(fellows)
                    if row.any() and not row[:first].any()
                ]
                chosen = choose_groups(sure, membership, least_confidence=1e-3)
                scores = [float(sure[peak]) for peak, _ in chosen]
                found = [(points[peak].tolist(), set(members)) for peak, members in chosen]
                scored += zip(scores, match_groups(found, true), strict=True)
                positives += len(true)
                presence.append((max(scores, default=0.0), bool(true)))
        misses, states, true_states, actions, true_actions = map(
            torch.cat, zip(*people, strict=True)
        )
        figures = {
            "gaze_l2": misses.mean().item(),
            "state_recall": class_recall(states, true_states),
            "action_recall": class_recall(actions, true_actions),
            "group_ap": average_precision(scored, positives),
        }
        if presence:
            best, any_true = np.array(presence).T
            accuracy, at = max(
                (np.mean((best > t) == any_true), t) for t in np.arange(0.05, 0.7, 0.025)
            )
            figures |= {"presence_accuracy": float(accuracy), "at_confidence": float(at)}
        return figures, scored

    def calibrate(self) -> None:
        """Platt scaling on held-out photos: a confidence of 0.6 should be right 6 times in 10."""
        with torch.no_grad():
            scored = self._validate()[1] if self._checks else []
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
        (slope, offset), (old_slope, old_offset) = line.tolist(), self.model.calibration.tolist()
        self.model.calibration.copy_(torch.tensor([old_slope * slope, old_offset * slope + offset]))
        with torch.no_grad():
            log.info("calibrated: %s", {k: round(v, 3) for k, v in self.figures().items()})


def lottery(features: list[Features], groups_only: bool) -> Lottery:
    """Favours photos of several people whose groups are labelled; most, the rare room's group."""
    rest = 0.02 if groups_only else 0.4

    def share(label: Label) -> float:
        if label.groups is None:
            return 0.75 * rest
        return (
            rest
            if len(label.people) < 2
            else 2.0
            if label.groups and label.scene == "room"
            else 1.0
        )

    return Lottery([share(each.photo.label) for each in features])


def draw_batch(
    features: list[Features],
    chances: Lottery,
    count: int,
    side: int | None,
    rng: np.random.Generator,
) -> Arrays:
    """One of three batches, into which the draws are sorted by their people, so it pads little."""
    pairs = zip(chances.draw(rng, 3 * count), chances.draw(rng, 3 * count), strict=True)
    drawn = [examples.random_example(features[a], features[b], rng) for a, b in pairs]
    drawn.sort(key=lambda example: len(example.people))
    return examples.collate(drawn[count * rng.integers(3) :][:count], side)
