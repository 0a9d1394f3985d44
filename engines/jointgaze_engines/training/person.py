"""Trains the person network on jittered crops of labelled heads."""

import cmath
import math

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from jointgaze_engines import spec
from jointgaze_engines.networks.person import Person
from jointgaze_engines.pictures import Image, person_crops
from jointgaze_engines.scoring import mean_recall
from jointgaze_engines.training.loop import Arrays, Losses, Run, Schedule, fit
from jointgaze_engines.training.photos import Lottery, Photo, jitter_sharpness, random_tint

SCHEDULES = {
    "fast": Schedule(8_000, 3e-3, 0.05, backbone_share=0.6),
    "accurate": Schedule(2_000, 2e-3, 0.05, backbone_share=0.3),
}
BATCHES = {"fast": 320, "accurate": 128}
RADIANS_PER_DEPTH_STEP = math.radians(35)  # of the labels' `toward_camera`
BEARING_SHARPNESS = 25.0  # von Mises concentration of a label: about 11 degrees
UNLABELLED = -100  # the class that cross-entropy ignores

Sample = tuple[Image, Image, list[float]]


def train_person(photos: list[Photo], run: Run) -> Person:
    model = run.first_weights(Person, pretrained=True)
    model.to(memory_format=torch.channels_last)
    everyone = [(p, i) for p in photos if p.has_gaze for i in range(len(p.people))]
    training = [(photo, i) for photo, i in everyone if not photo.held_out]
    checks = [(photo, i) for photo, i in everyone if photo.held_out]
    # Heads whose gaze is known, and large enough to show it, teach the most.
    lottery = Lottery(
        [(1.0 if direction(p, i) else 0.5) * min(p.circles[i, 2] / 20, 1) for p, i in training]
    )
    rarity = action_weights([photo.people[i].action for photo, i in training]).to(run.device)
    count = run.batch(BATCHES[run.tier.name])

    def draw(rng: np.random.Generator) -> Arrays:
        return _stack([sample(*training[i], run.tier, rng) for i in lottery.draw(rng, count)])

    def losses(heads: Tensor, bodies: Tensor, truth: Tensor) -> Losses:
        with run.autocast():
            embedding = model.encode(heads, bodies)
        logits = model.logits(embedding.float())
        towards, depth, reach, state, action = truth.split([2, 1, 1, 1, 1], dim=1)
        soft = (BEARING_SHARPNESS * towards @ model.compass.T).softmax(1)
        bearing = functional.cross_entropy(logits.bearing, soft, reduction="none")
        cosine = (functional.normalize(model.planar_gaze(logits.bearing), eps=0.1) * towards).sum(1)
        state_loss, action_loss = (
            functional.cross_entropy(
                x, y[:, 0].long(), weight, reduction="none", label_smoothing=0.03
            )
            for x, y, weight in ((logits.state, state, None), (logits.action, action, rarity))
        )
        return {
            "bearing": ((bearing + 1 - cosine) * towards.norm(dim=1)).mean(),
            "depth": _known_error(logits.depth.tanh(), depth),
            "reach": 0.5 * _known_error(logits.reach, reach),
            "state": 0.5 * state_loss.mean(),
            "action": 0.6 * action_loss.mean(),
        }

    def validate() -> dict[str, float]:
        if not checks:
            return {}

        def batch(first: int) -> Arrays:
            return _stack(
                [sample(*check, run.tier, None) for check in checks[first : first + count]]
            )

        rows = [
            (model(heads, bodies).cpu(), truth.cpu())
            for heads, bodies, truth in run.prepared(batch, range(0, len(checks), count))
        ]
        traits, truth = map(torch.cat, zip(*rows, strict=True))
        cosine = (functional.normalize(traits[:, spec.GAZE]) * truth[:, :2]).sum(1)
        degrees = cosine[truth[:, :2].any(1)].clamp(-1, 1).acos().rad2deg()
        return {
            "mean_degrees": degrees.mean().item(),
            "median_degrees": degrees.median().item(),
            "state_recall": class_recall(traits[:, spec.STATE], truth[:, 4]),
            "action_recall": class_recall(traits[:, spec.ACTION], truth[:, 5]),
        }

    fit("person", model, draw, losses, validate, SCHEDULES[run.tier.name], run)
    return model


def direction(photo: Photo, index: int) -> complex:
    """The unit vector of a gaze in pixels, or 0 if it is not known."""
    person = photo.people[index]
    if person.direction or not person.gaze_point:
        return complex(*(person.direction or (0, 0)))
    offset = np.multiply(person.gaze_point, photo.size) - photo.circles[index, :2]
    return cmath.rect(1, math.atan2(offset[1], offset[0]))


def class_of(word: str | None, classes: tuple[str, ...]) -> int:
    return UNLABELLED if word is None else classes.index(word)


def class_recall(scores: Tensor, truth: Tensor) -> float:
    return mean_recall(scores.argmax(-1)[truth >= 0].cpu().numpy(), truth[truth >= 0].cpu().numpy())


def action_weights(actions: list[str | None]) -> Tensor:
    """Rare actions count for more, as they do in the mean of the classes' recalls."""
    counts = torch.tensor([actions.count(action) + 1.0 for action in spec.ACTIONS])
    return counts**-0.6 * counts.sum() / (counts**0.4).sum()


def sample(photo: Photo, index: int, tier: spec.Tier, rng: np.random.Generator | None) -> Sample:
    """One person's crops and (direction x, y, depth, reach, state, action); jittered by `rng`."""
    person, towards = photo.people[index], direction(photo, index)
    x, y, size = photo.circles[index].tolist()
    depth = reach = math.nan
    if person.gaze_point:
        distance = math.dist(np.multiply(person.gaze_point, photo.size), (x, y))
        reach = math.log(max(distance / size, 0.3)) - 1
    if person.toward_camera is not None:
        depth = -math.sin(person.toward_camera * RADIANS_PER_DEPTH_STEP)
    if person.state == "camera":
        depth = -1.0
    if rng is None:
        head, body = person_crops(photo.picture, tier, x, y, size)
    else:
        radians = rng.normal(0, 0.17)
        x, y = rng.normal((x, y), 0.06 * size).tolist()
        size *= math.exp(rng.normal(0, 0.11))
        tint = random_tint(rng)
        crops = person_crops(photo.picture, tier, x, y, size, radians)
        head, body = (np.asarray(cv2.transform(crop, tint), np.uint8) for crop in crops)
        towards *= cmath.rect(1, -radians)
        if rng.random() < 0.25:
            head = jitter_sharpness(head, rng, 14 / tier.head_crop)
        if rng.random() < 0.15:  # a body is often hidden, and must not outvote the face
            body[rng.integers(tier.body_crop // 3, tier.body_crop) :] = rng.integers(256, size=3)
        if rng.random() < 0.5:
            head, body = np.asarray(cv2.flip(head, 1)), np.asarray(cv2.flip(body, 1))
            towards = -towards.conjugate()
    classes = class_of(person.state, spec.STATES), class_of(person.action, spec.ACTIONS)
    return head, body, [towards.real, towards.imag, depth, reach, *classes]


def _stack(samples: list[Sample]) -> Arrays:
    heads, bodies, truth = zip(*samples, strict=True)
    return np.stack(heads), np.stack(bodies), np.array(truth, np.float32)


def _known_error(guess: Tensor, truth: Tensor) -> Tensor:
    error = functional.smooth_l1_loss(guess, truth.nan_to_num(), beta=0.2, reduction="none")
    return (error * truth.isfinite()).mean()
