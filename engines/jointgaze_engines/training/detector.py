"""Trains the detector on mosaics of labelled photos."""

import math
from itertools import pairwise

import cv2
import numpy as np
import torch
from torch.nn import functional

from jointgaze_engines import spec
from jointgaze_engines.networks.detector import SIZE_UNIT, STRIDE, Detector
from jointgaze_engines.pictures import BORDER_BGR, Floats, Image, detector_input, head_boxes
from jointgaze_engines.scoring import average_precision, match_heads
from jointgaze_engines.training.loop import Losses, Run, Schedule, fit
from jointgaze_engines.training.photos import Photo, jitter_colour, jitter_sharpness

STEPS = 11_000
# A mosaic's side, and how many make a batch. In smaller ones, padding reaches every deep feature,
# and the network then overestimates heads in whole pictures.
BATCHES = ((320, 8), (384, 5), (448, 4))
SMALLEST_HEAD = 7  # pixels; smaller ones count neither for nor against

# Channels of a target. Unlabelled heads and balls are unknown, not background.
HEAT, SHAPE, KNOWN, SHAPE_WEIGHT = slice(0, 2), slice(2, 5), slice(5, 7), 7


def train_detector(photos: list[Photo], run: Run) -> Detector:
    model = run.first_weights(Detector, pretrained=True)
    model.to(memory_format=torch.channels_last)
    training = [photo for photo in photos if not photo.held_out]
    checks = [p for p in photos if p.held_out and p.has_gaze and p.label.all_heads]
    shares = np.sqrt([np.clip(len(p.people) * p.has_gaze, 0.5, 6) for p in training])
    cumulative = np.cumsum(shares / shares.sum())

    def losses(rng: np.random.Generator) -> Losses:
        side, count = BATCHES[rng.integers(len(BATCHES))]
        picks = np.searchsorted(cumulative[:-1], rng.random((count, 4)))
        samples = [_mosaic([training[i] for i in row], side, rng) for row in picks]
        images, targets = (
            torch.from_numpy(np.stack(x)).to(run.device) for x in zip(*samples, strict=True)
        )
        return _losses(model.maps(images), targets)

    def validate() -> dict[str, float]:
        hits: list[tuple[float, bool]] = []
        for photo in checks:
            xyxy, scores, _ = detect(model, photo, "room")
            matches = match_heads(xyxy, photo.heads_xyxy, 0.5)
            hits += [(s, m is not None) for s, m in zip(scores.tolist(), matches, strict=True)]
        return {"head_ap50": average_precision(hits, sum(len(p.people) for p in checks))}

    fit("detector", model, losses, validate, Schedule(STEPS, 2e-3, backbone_share=0.35), run)
    return model


def detect(model: Detector, photo: Photo, scene: str) -> tuple[Floats, Floats, Floats]:
    """Head boxes in 0..1, best first; their scores; and balls as (x, y, score) in 0..1."""
    image = detector_input(photo.read(), scene)
    device = model.head.weight.device
    heads, balls = (x.cpu().numpy() for x in model(torch.from_numpy(image).to(device)))
    heads = heads[heads[:, 3] > 0.1]
    height, width = image.shape[1:3]
    balls /= np.array([width, height, 1], np.float32)
    return head_boxes(heads, width, height), heads[:, 3], balls


def _losses(maps: torch.Tensor, targets: torch.Tensor) -> Losses:
    """Quality focal loss on the heatmaps, and L1 on the shape near each centre."""
    heat = targets[:, HEAT]
    focal = functional.binary_cross_entropy_with_logits(maps[:, HEAT], heat, reduction="none")
    focal = focal * (maps[:, HEAT].sigmoid() - heat).square() * targets[:, KNOWN]
    weight = targets[:, SHAPE_WEIGHT]
    heads = weight.sum().clamp(min=16)
    shape = ((maps[:, SHAPE] - targets[:, SHAPE]).abs().sum(1) * weight).sum()
    return {
        "head": focal[:, 0].sum() / heads,
        "ball": focal[:, 1].sum() / heads,
        "shape": 2 * shape / heads,
    }


def _mosaic(photos: list[Photo], side: int, rng: np.random.Generator) -> tuple[Image, Floats]:
    """One, two or four photos in a square, so that a step sees many heads of many sizes."""
    cells = side // STRIDE
    image = np.empty((side, side, 3), np.uint8)
    target = np.empty((8, cells, cells), np.float32)
    across, down = (
        [0, round(cells * rng.uniform(0.35, 0.65)), cells] if rng.random() < 0.7 else [0, cells]
        for _ in "xy"
    )
    for left, right in pairwise(across):
        for top, bottom in pairwise(down):
            tile, tile_target = _tile(photos.pop(), right - left, bottom - top, rng)
            image[top * STRIDE : bottom * STRIDE, left * STRIDE : right * STRIDE] = tile
            target[:, top:bottom, left:right] = tile_target
    return image, target


def _tile(photo: Photo, columns: int, rows: int, rng: np.random.Generator) -> tuple[Image, Floats]:
    size = np.array([columns, rows]) * STRIDE
    balls = _balls(photo) * photo.size
    scale = math.sqrt(spec.DETECTOR_PIXELS["room"] / math.prod(photo.size))
    scale *= math.exp(rng.uniform(math.log(0.55), math.log(1.35)))
    if len(photo.circles):
        typical = float(np.median(photo.circles[:, 2]))
        scale = min(max(scale, rng.uniform(10, 20) / typical), 0.8 * size.min() / typical)
    elif len(balls):
        scale *= 2  # broadcast frames, which `sports` sees at a higher resolution

    subjects = np.vstack([photo.circles[:, :2], balls])
    on_subject = len(subjects) and rng.random() < 0.85
    focus = rng.choice(subjects) if on_subject else rng.random(2) * photo.size
    stretch = math.exp(rng.normal(0, 0.05))
    scaled = (np.array(photo.size) * scale * [stretch, 1 / stretch]).round().clip(8).astype(int)
    zoom = scaled / photo.size
    slack = scaled - size
    corner = focus * zoom - rng.uniform(0.15, 0.85, 2) * size
    corner = corner.clip(np.minimum(slack, 0), np.maximum(slack, 0))

    degrees = rng.normal(0, 12) if rng.random() < 0.3 else 0.0
    matrix = np.array(cv2.getRotationMatrix2D(tuple(focus * zoom), degrees, 1.0))
    matrix[:, 2] -= corner
    if rng.random() < 0.5:
        matrix[0] = [0, 0, size[0] - 1] - matrix[0]
    source = photo.picture.resized(*scaled.tolist())
    image: Image = np.asarray(cv2.warpAffine(source, matrix, size.tolist(), borderValue=BORDER_BGR))
    if rng.random() < 0.2:
        image = jitter_sharpness(image, rng, 0.4)

    def place(xy: Floats) -> Floats:
        return (xy * zoom - 0.5) @ matrix[:, :2].T + matrix[:, 2] + 0.5

    heads = np.column_stack([place(photo.circles[:, :2]), photo.circles[:, 2] * scale])
    return jitter_colour(image, rng), _target(photo, heads, place(balls), columns, rows)


def _balls(photo: Photo) -> Floats:
    watched = {p.point for p in photo.people if p.target == "ball" and p.point}
    return np.array(photo.label.balls or sorted(watched), np.float32).reshape(-1, 2)


def _target(photo: Photo, heads: Floats, balls: Floats, columns: int, rows: int) -> Floats:
    target = np.zeros((8, rows, columns), np.float32)
    xs, ys = np.meshgrid((np.arange(columns) + 0.5) * STRIDE, (np.arange(rows) + 0.5) * STRIDE)

    def bump(x: float, y: float, sigma: float) -> Floats:
        """A Gaussian whose nearest cell is 1, wherever in that cell the centre lies."""
        squared = (xs - x) ** 2 + (ys - y) ** 2
        nearest = (x % STRIDE - STRIDE / 2) ** 2 + (y % STRIDE - STRIDE / 2) ** 2
        return np.exp((nearest - squared) / (2 * sigma**2))

    head_known, ball_known = target[KNOWN]
    head_known[:] = photo.label.all_heads
    # A photo of sport may show a ball that nobody looks at.
    ball_known[:] = 1.0 if len(balls) else 0.1 if photo.label.scene == "sports" else 0.5
    for x, y, size in heads.tolist():
        if not (-size < x < columns * STRIDE + size and -size < y < rows * STRIDE + size):
            continue
        near = np.maximum(abs(xs - x), abs(ys - y)) < max(size * 0.7, STRIDE)
        seen = size >= SMALLEST_HEAD and 0 < x < columns * STRIDE and 0 < y < rows * STRIDE
        head_known[near & (target[0] < 0.1)] = seen
        if seen:
            heat = bump(x, y, max(size / 7, 4.0))
            mine = (heat > target[0]) & (heat > 0.05)
            shape = [(x - xs) / size, (y - ys) / size, np.full_like(xs, math.log(size / SIZE_UNIT))]
            target[SHAPE, mine] = np.stack(shape)[:, mine]
            target[SHAPE_WEIGHT, mine] = heat[mine] / heat.sum()
            target[0] = np.maximum(target[0], heat)
    for x, y in balls.tolist():
        target[1] = np.maximum(target[1], bump(x, y, 5.0))
    return target
