"""Trains the detector on mosaics of labelled photos, still and set in motion."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from jointgaze_engines import pictures
from jointgaze_engines.networks.detector import BALL, HEAD, PLAYER, SHAPE, Detector
from jointgaze_engines.pictures import Floats
from jointgaze_engines.scoring import average_precision, match_heads
from jointgaze_engines.training import flights, mosaics
from jointgaze_engines.training.loop import Arrays, Losses, Run, Schedule, fit
from jointgaze_engines.training.photos import Lottery, Photo

SCHEDULES = {
    "fast": Schedule(16_000, 3e-3, backbone_share=0.5),
    "accurate": Schedule(2_500, 2e-3, backbone_share=0.3),
}
# A mosaic's side, and how many make a batch. In smaller ones, padding reaches every deep feature,
# and the network then overestimates heads in whole pictures.
BATCHES = {"fast": ((320, 56), (384, 40), (448, 28)), "accurate": ((384, 20), (448, 16))}
MOVING_SHARE = 0.16  # of each batch
REAL_VIDEO_SHARE = 0.25  # of the moving tiles


def train_detector(photos: list[Photo], run: Run) -> Detector:
    model = run.first_weights(Detector, pretrained=True)
    model.to(memory_format=torch.channels_last)
    training = [photo for photo in photos if not photo.held_out]
    checks = [p for p in photos if p.held_out and p.has_gaze and p.label.all_heads]
    stills = Lottery([_still_share(photo) for photo in training])
    movers = Lottery(_moving_shares(training))

    def draw(rng: np.random.Generator) -> Arrays:
        def still(columns: int, rows: int) -> mosaics.Tile:
            photo = training[stills.draw(rng, 1)[0]]
            scale = mosaics.room_scale(photo, run.tier, min(columns, rows), rng)
            return mosaics.cut_tile(photo, [photo.picture.image], scale, columns, rows, rng)

        def moving(columns: int, rows: int) -> mosaics.Tile:
            return flights.moving_tile(training[movers.draw(rng, 1)[0]], columns, rows, rng)

        # Both kinds share a batch, or batch norm would learn to tell them apart.
        sizes = BATCHES[run.tier.name]
        side, count = sizes[rng.integers(len(sizes))]
        count = run.batch(count)
        in_motion = math.ceil(count * MOVING_SHARE) * hasattr(model, "flight")
        tiles = (mosaics.mosaic(moving, side, 0.3, rng) for _ in range(in_motion))
        flown = [flights.with_flights(tile, rng) for tile in tiles]
        rest = [mosaics.mosaic(still, side, 0.6, rng) for _ in range(count - in_motion)]
        return (
            np.stack([image for image, _, _ in flown] + [frames[0] for frames, _ in rest]),
            np.array([motion for _, motion, _ in flown], np.uint8),
            np.stack([target for *_, target in (*flown, *rest)]),
        )

    def losses(images: Tensor, motion: Tensor, targets: Tensor) -> Losses:
        moved = len(motion)
        with run.autocast():
            features = model.features(images)
            maps = model.head(features).float()
            flight = model.flight(images[:moved], motion, features[:moved]) if moved else None
        parts = _losses(maps, targets, moved)
        return parts if flight is None else parts | _flight_losses(flight, targets[:moved])

    def validate() -> dict[str, float]:
        hits: list[tuple[float, bool]] = []
        for photo, xyxy, scores, _ in detect(model, checks, run):
            matches = match_heads(xyxy, photo.heads_xyxy, 0.5)
            hits += [(s, m is not None) for s, m in zip(scores.tolist(), matches, strict=True)]
        return {"head_ap50": average_precision(hits, sum(len(p.people) for p in checks))}

    fit("detector", model, draw, losses, validate, SCHEDULES[run.tier.name], run)
    return model


@torch.no_grad()
def detect(
    model: Detector, photos: list[Photo], run: Run
) -> Iterator[tuple[Photo, Floats, Floats, Floats]]:
    """In any order: each photo, its head boxes in 0..1, their scores, and balls (x, y, score)."""
    # Few shapes, and whole batches, since a GPU plans its convolutions afresh for each.
    alike, count = defaultdict(list), run.batch(32)
    for photo in photos:
        aspect = 2 ** (round(4 * np.log2(photo.size[0] / photo.size[1]).clip(-1, 1)) / 4)
        alike[pictures.detector_size(round(1000 * aspect), 1000, run.tier.room_pixels)].append(
            photo
        )
    batches = [
        (size, same[i : i + count])
        for size, same in alike.items()
        for i in range(0, len(same), count)
    ]

    def stack(number: int) -> Arrays:
        size, batch = batches[number]
        images = [photo.picture.resized(*size) for photo in batch]
        return [np.stack(images + images[:1] * (count - len(batch)))]

    for (size, batch), (images,) in zip(
        batches, run.prepared(stack, range(len(batches))), strict=True
    ):
        with run.autocast():
            found = model(images)
        for photo, heads, balls in zip(batch, *(x.cpu().numpy() for x in found), strict=False):
            heads, (across, down) = heads[heads[:, 3] > 0.1], np.divide(photo.size, size)
            circles = heads[:, :3] * np.array([across, down, np.sqrt(across * down)], np.float32)
            balls = balls / np.array([*size, 1], np.float32)
            yield photo, pictures.head_boxes(circles, *photo.size), heads[:, 3], balls


def _still_share(photo: Photo) -> float:
    if photo.label.players:
        return 2.5
    crowded = np.sqrt(np.clip(len(photo.people) * photo.has_gaze, 0.5, 6))
    return crowded * (0.5 if photo.label.groups is None else 1.0)


def _moving_shares(photos: list[Photo]) -> np.ndarray:
    real = np.array([photo.label.earlier is not None for photo in photos])
    # Wide shots of sport are the best backdrops.
    made = ~real * np.array(
        [
            (0.2 if p.label.scene == "room" else 1.0) * (1 if p.label.all_heads else 4)
            * (4 if p.label.balls or p.label.players else 1)
            for p in photos
        ]
    )  # fmt: skip
    return REAL_VIDEO_SHARE * real / max(real.sum(), 1) + (1 - REAL_VIDEO_SHARE) * made / max(
        made.sum(), 1
    )


def _losses(maps: Tensor, targets: Tensor, moved: int) -> Losses:
    weight = targets[:, mosaics.SHAPE_WEIGHT]
    heads = weight.sum().clamp(min=4 * len(maps))
    shape = ((maps[:, SHAPE] - targets[:, SHAPE]).abs().sum(1) * weight).sum()
    # Whether someone plays is asked only where the detector sees a head.
    asked = targets[:, mosaics.PLAYER_KNOWN] * maps[:, HEAD].detach().sigmoid().square()
    player = functional.binary_cross_entropy_with_logits(
        maps[:, PLAYER], targets[:, PLAYER], asked, reduction="sum"
    )
    still = targets[moved:]  # elsewhere only a ball in flight counts
    return {
        "head": _focal(maps[:, HEAD], targets[:, HEAD], targets[:, mosaics.HEAD_KNOWN]) / heads,
        "shape": 2 * shape / heads,
        "player": 0.3 * player / heads,
        "ball": _focal(maps[moved:, BALL], still[:, BALL], still[:, mosaics.BALL_KNOWN]) / heads,
    }


def _flight_losses(flight: Tensor, targets: Tensor) -> Losses:
    ball, known = targets[:, BALL], targets[:, mosaics.BALL_KNOWN]
    near = ball * known * (ball > 0.05)
    offset = ((flight[:, 1:] - targets[:, mosaics.BALL_OFFSET]).abs().sum(1) * near).sum()
    return {
        "flight": 0.15 * _focal(flight[:, 0], ball, known) / len(flight),
        "offset": 0.1 * offset / near.sum().clamp(min=1),
    }


def _focal(logits: Tensor, heat: Tensor, known: Tensor) -> Tensor:
    """Quality focal loss."""
    loss = functional.binary_cross_entropy_with_logits(logits, heat, known, reduction="none")
    return (loss * (logits.sigmoid() - heat).square()).sum()
