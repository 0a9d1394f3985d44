"""Trains the person network on jittered crops of labelled heads."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from jointgaze_engines import spec
from jointgaze_engines.networks.person import Person
from jointgaze_engines.pictures import Image, person_crops
from jointgaze_engines.scoring import mean_recall
from jointgaze_engines.training.loop import Losses, Run, Schedule, fit
from jointgaze_engines.training.photos import Photo, jitter_colour, jitter_sharpness

STEPS = 7_000
BATCH = 64
RADIANS_PER_DEPTH_STEP = math.radians(35)  # of the labels' `toward_camera`
BEARING_SHARPNESS = 25.0  # von Mises concentration of a label: about 11 degrees

Sample = tuple[Image, Image, list[float]]


def train_person(photos: list[Photo], run: Run) -> Person:
    model = run.first_weights(Person, pretrained=True)
    model.to(memory_format=torch.channels_last)
    everyone = [(p, i) for p in photos if p.has_gaze for i in range(len(p.people))]
    training = [(photo, i) for photo, i in everyone if not photo.held_out]
    checks = [sample(photo, i, None) for photo, i in everyone if photo.held_out]
    # Heads whose gaze is known, and large enough to show it, teach the most.
    shares = np.array(
        [
            (1.0 if p.people[i].direction else 0.5) * min(p.circles[i, 2] / 24, 1)
            for p, i in training
        ]
    )
    actions = [spec.ACTIONS.index(p.people[i].action) for p, i in training]
    rarity = (np.bincount(actions, minlength=len(spec.ACTIONS)) + 1.0) ** -0.5
    action_weight = torch.tensor(rarity, dtype=torch.float32, device=run.device)

    def losses(rng: np.random.Generator) -> Losses:
        picks = rng.choice(len(training), BATCH, p=shares / shares.sum())
        drawn = [training[int(pick)] for pick in picks]
        heads, bodies, truth = _stack([sample(p, i, rng) for p, i in drawn], run.device)
        logits = model.logits(model.encode(heads, bodies))
        direction, depth, reach, state, action = truth.split([2, 1, 1, 1, 1], dim=1)
        known = direction.norm(dim=1)
        soft = (BEARING_SHARPNESS * direction @ model.compass.T).softmax(1)
        bearing = functional.cross_entropy(logits.bearing, soft, reduction="none")
        cosine = (functional.normalize(model.planar_gaze(logits.bearing), eps=0.1) * direction).sum(
            1
        )
        reach_error = (logits.reach - reach.nan_to_num()).abs() * reach.isfinite()
        return {
            "bearing": ((bearing + 1 - cosine) * known).mean(),
            "depth": functional.smooth_l1_loss(logits.depth.tanh(), depth, beta=0.2),
            "reach": 0.5 * reach_error.mean(),
            "state": 0.5 * functional.cross_entropy(logits.state, state[:, 0].long()),
            "action": 0.5
            * functional.cross_entropy(
                logits.action, action[:, 0].long(), action_weight, label_smoothing=0.05
            ),
        }

    def validate() -> dict[str, float]:
        if not checks:
            return {}
        heads, bodies, truth = _stack(checks, run.device)
        batches = zip(heads.split(BATCH), bodies.split(BATCH), strict=True)
        traits, truth = torch.cat([model(*batch) for batch in batches]).cpu(), truth.cpu()
        cosine = (functional.normalize(traits[:, spec.GAZE]) * truth[:, :2]).sum(1)
        degrees = cosine[truth[:, :2].any(1)].clamp(-1, 1).acos().rad2deg()
        return {
            "mean_degrees": degrees.mean().item(),
            "median_degrees": degrees.median().item(),
            "state_recall": mean_recall(
                traits[:, spec.STATE].argmax(1).numpy(), truth[:, 4].numpy()
            ),
            "action_recall": mean_recall(
                traits[:, spec.ACTION].argmax(1).numpy(), truth[:, 5].numpy()
            ),
        }

    fit("person", model, losses, validate, Schedule(STEPS, 2e-3, 0.05), run)
    return model


def sample(photo: Photo, index: int, rng: np.random.Generator | None) -> Sample:
    """One person's crops and (direction x, y, depth, reach, state, action); jittered by `rng`."""
    person = photo.people[index]
    assert person.toward_camera is not None
    x, y, size = photo.circles[index].tolist()
    reach = math.nan
    if person.point:
        distance = math.dist(np.multiply(person.point, photo.size), (x, y))
        reach = math.log(max(distance / size, 0.3)) - 1
    direction = complex(*(person.direction or (0, 0)))
    if rng is None:
        head, body = person_crops(photo.picture, x, y, size)
    else:
        radians = rng.normal(0, 0.17)
        x, y = rng.normal((x, y), 0.06 * size).tolist()
        crops = person_crops(photo.picture, x, y, size * math.exp(rng.normal(0, 0.11)), radians)
        head, body = (jitter_colour(crop, rng) for crop in crops)
        direction *= complex(math.cos(radians), -math.sin(radians))
        if rng.random() < 0.25:
            head = jitter_sharpness(head, rng, 0.2)
        if rng.random() < 0.15:  # a body is often hidden, and must not outvote the face
            body[rng.integers(spec.BODY_CROP // 3, spec.BODY_CROP) :] = rng.integers(256, size=3)
        if rng.random() < 0.5:
            head, body, direction = head[:, ::-1], body[:, ::-1], -direction.conjugate()
    depth = -math.sin(person.toward_camera * RADIANS_PER_DEPTH_STEP)
    if person.state == "camera":
        depth = -1.0
    classes = [spec.STATES.index(person.state), spec.ACTIONS.index(person.action)]
    return head, body, [direction.real, direction.imag, depth, reach, *classes]


def _stack(samples: list[Sample], device: str) -> tuple[Tensor, Tensor, Tensor]:
    heads, bodies, truth = (
        torch.from_numpy(np.stack(x)).to(device) for x in zip(*samples, strict=True)
    )
    return heads, bodies, truth.float()
