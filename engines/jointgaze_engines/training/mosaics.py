"""The detector's examples: up to four photos in a square, with the maps that it should give."""

import math
from collections.abc import Callable
from itertools import pairwise

import cv2
import numpy as np

from jointgaze_engines import spec
from jointgaze_engines.networks.detector import BALL, HEAD, PLAYER, SHAPE, SIZE_UNIT, STRIDE
from jointgaze_engines.pictures import BORDER_BGR, Floats, Image, Pyramid
from jointgaze_engines.training.photos import Photo, jitter_sharpness, random_tint

SMALLEST_HEAD = 6  # pixels; smaller ones count neither for nor against

# A target has the channels of the detector's maps, then these. Whatever is unlabelled is unknown,
# not background.
HEAD_KNOWN, BALL_KNOWN, PLAYER_KNOWN, SHAPE_WEIGHT, BALL_OFFSET, BODIES = (
    6,
    7,
    8,
    9,
    slice(10, 12),
    12,
)
CHANNELS = 13

Tile = tuple[list[Image], Floats]  # a picture and the frames before it, if any; their target


def mosaic(
    tile: Callable[[int, int], Tile], side: int, split_share: float, rng: np.random.Generator
) -> Tile:
    """Fill a square with tiles of so many columns and rows of cells."""
    cells = side // STRIDE
    across, down = (
        [0, round(cells * rng.uniform(0.35, 0.65)), cells]
        if rng.random() < split_share
        else [0, cells]
        for _ in "xy"
    )
    rows = [[tile(b - a, d - c) for a, b in pairwise(across)] for c, d in pairwise(down)]
    frames = [
        np.vstack([np.hstack([frames[age] for frames, _ in row]) for row in rows])
        for age in range(len(rows[0][0][0]))
    ]
    return frames, np.block([[target for _, target in row] for row in rows])


def room_scale(photo: Photo, tier: spec.Tier, cells: int, rng: np.random.Generator) -> float:
    """About the scale at which the detector would see the photo, if its heads then fit."""
    scale = math.sqrt(tier.room_pixels / math.prod(photo.size))
    scale *= math.exp(rng.uniform(math.log(0.5), math.log(1.4)))
    if not len(photo.circles):
        broadcast = len(photo.balls) or photo.label.players
        return scale * (2 if broadcast else 1)  # as `sports` enlarges those
    typical = float(np.median(photo.circles[:, 2]))
    return min(max(scale, rng.uniform(9, 20) / typical), 0.8 * cells * STRIDE / typical)


def cut_tile(
    photo: Photo,
    frames: list[Image],
    scale: float,
    columns: int,
    rows: int,
    rng: np.random.Generator,
) -> Tile:
    """The same part of each of a photo's frames: scaled, turned, mirrored and tinted."""
    size = np.array([columns, rows]) * STRIDE
    balls = photo.balls * photo.size
    subjects = np.vstack([photo.circles[:, :2], balls])
    on_subject = len(subjects) and rng.random() < 0.8
    focus = rng.choice(subjects) if on_subject else rng.random(2) * photo.size
    stretch = math.exp(rng.normal(0, 0.06))
    scaled = (np.array(photo.size) * scale * [stretch, 1 / stretch]).round().clip(8).astype(int)
    zoom = scaled / photo.size
    slack = scaled - size
    corner = focus * zoom - rng.uniform(0.15, 0.85, 2) * size
    corner = corner.clip(np.minimum(slack, 0), np.maximum(slack, 0))

    # A few are turned far, for people who lie, tumble or are seen from above.
    degrees = rng.normal(0, rng.choice([0, 12, 70], p=[0.64, 0.3, 0.06]))
    matrix = np.array(cv2.getRotationMatrix2D(tuple(focus * zoom), degrees, 1.0))
    matrix[:, 2] -= corner
    if rng.random() < 0.5:
        matrix[0] = [0, 0, size[0] - 1] - matrix[0]
    tint = random_tint(rng)
    if len(frames) > 1:  # real video is from few matches, whose colours must not matter
        tint = tint[rng.permutation(3)] if rng.random() < 0.5 else tint

    def cut(frame: Image) -> Image:
        if scale < 0.75:
            source, warp = Pyramid(frame).resized(*scaled.tolist()), matrix
        else:  # no aliasing to fear, so only the part that is wanted is sampled
            source, warp = (
                frame,
                matrix @ np.vstack([np.column_stack([np.diag(zoom), (zoom - 1) / 2]), [0, 0, 1]]),
            )
        part = cv2.warpAffine(source, warp, size.tolist(), borderValue=BORDER_BGR)
        return np.asarray(cv2.transform(part, tint))

    images = [*map(cut, frames)]
    if len(images) == 1 and rng.random() < 0.2:
        images = [jitter_sharpness(images[0], rng, 0.4)]

    def place(xy: Floats) -> Floats:
        return (xy * zoom - 0.5) @ matrix[:, :2].T + matrix[:, 2] + 0.5

    heads = np.column_stack([place(photo.circles[:, :2]), photo.circles[:, 2] * scale])
    target = _target(photo, heads, place(balls), columns, rows)
    if photo.label.players:  # a surer guide to who plays than which heads were labelled
        target[PLAYER], target[PLAYER_KNOWN] = 0, 3
        for left, top, right, bottom in photo.label.players:
            corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
            cells = (place(corners * photo.size) / STRIDE - 0.5).round().astype(np.int32)
            cv2.fillConvexPoly(target[PLAYER], cells, [1.0])
    return images, target


def mark_ball(target: Floats, x: float, y: float) -> None:
    xs, ys = _cell_centres(*target.shape[:0:-1])
    heat = _bump(xs, ys, x, y, 5.0)
    mine = heat > np.maximum(target[BALL], 0.05)
    target[BALL_OFFSET, mine] = np.stack([x - xs, y - ys])[:, mine] / STRIDE
    target[BALL] = np.maximum(target[BALL], heat)


def _target(photo: Photo, heads: Floats, balls: Floats, columns: int, rows: int) -> Floats:
    label, target = photo.label, np.zeros((CHANNELS, rows, columns), np.float32)
    xs, ys = _cell_centres(columns, rows)
    # Photos of sport that were labelled in full name the players, and leave out the crowd.
    match = label.scene == "sports" and label.groups is not None
    target[HEAD_KNOWN], target[PLAYER_KNOWN] = label.all_heads, match
    # A photo of sport may show a ball that nobody looks at.
    target[BALL_KNOWN] = 1.0 if len(balls) else 0.5 if label.scene == "room" else 0.1 * match
    # Those who sit are spectators, unless the sport itself is played sitting.
    seated = np.array([person.action == "sit" for person in photo.people], bool)
    watching = seated & (2 * seated.sum() < len(seated))

    for (x, y, size), spectator in zip(heads.tolist(), watching.tolist(), strict=True):
        if not (-size < x < columns * STRIDE + size and -size < y < rows * STRIDE + size):
            continue
        near = np.maximum(abs(xs - x), abs(ys - y)) < max(size * 0.7, STRIDE)
        seen = size >= SMALLEST_HEAD and 0 < x < columns * STRIDE and 0 < y < rows * STRIDE
        target[HEAD_KNOWN, near & (target[HEAD] < 0.1)] = seen
        target[PLAYER, near] = not spectator
        target[BODIES, (abs(xs - x) < 2 * size) & (abs(ys - y - 2.5 * size) < 4.5 * size)] = size
        if seen:
            heat = _bump(xs, ys, x, y, max(size / 7, 4.0))
            mine = (heat > target[HEAD]) & (heat > 0.05)
            shape = [(x - xs) / size, (y - ys) / size, np.full_like(xs, math.log(size / SIZE_UNIT))]
            target[SHAPE, mine] = np.stack(shape)[:, mine]
            target[SHAPE_WEIGHT, mine] = heat[mine] / heat.sum()
            target[HEAD] = np.maximum(target[HEAD], heat)
    for x, y in balls.tolist():
        mark_ball(target, x, y)
    return target


def _cell_centres(columns: int, rows: int) -> tuple[Floats, Floats]:
    ys, xs = (np.indices((rows, columns), np.float32) + 0.5) * STRIDE
    return xs, ys


def _bump(xs: Floats, ys: Floats, x: float, y: float, sigma: float) -> Floats:
    """A Gaussian whose nearest cell is 1, wherever in that cell the centre lies."""
    squared = (xs - x) ** 2 + (ys - y) ** 2
    nearest = (x % STRIDE - STRIDE / 2) ** 2 + (y % STRIDE - STRIDE / 2) ** 2
    return np.exp((nearest - squared) / (2 * sigma**2))
