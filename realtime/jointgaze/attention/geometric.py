"""The compositional method: each gaze ray ends at the nearest region whose depth matches it.

Its paper matches depths at the crossing. Here the match is an angle, since an
error in the gaze's direction grows with the distance.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

import cv2
import numpy as np

from jointgaze.attention.describe import to_point
from jointgaze.attention.estimate import Attention, Candidate, Thing
from jointgaze.capture.space import Space, gaze_ray, median
from jointgaze.messages import Person, Point
from jointgaze_engines.pictures import Floats
from jointgaze_engines.pretrained import MASK_SIDE, Regions

MATCH_DEGREES = 20.0
PROMPTS_A_RAY = 8
MOST_PROMPTS = 64
LEAST_PLANAR = 0.1  # a gaze along the camera's axis has no line in the picture
NEAR = 0.03  # how far from an episode's point its target is looked for
# In the head's box and on the chest: a region here is the looker's own body, or its backdrop.
OWN_PLACES = np.array([*itertools.product((0, 0.5, 1), repeat=2), (0.5, 1.6)])
OUTLINE_TOLERANCE = 1.0  # in the mask's pixels


def sight_line(person: Person, size: tuple[int, int]) -> np.ndarray:
    """Points along the gaze, a mask's pixel apart, from the head's edge to the picture's."""
    if person.state != "inside" or math.hypot(*person.direction[:2]) < LEAST_PLANAR:
        return np.zeros((0, 2))
    low, high = np.reshape(person.head, (2, 2))
    step = np.divide(person.direction[:2], size)
    line = (low + high) / 2 + np.arange(MASK_SIDE)[:, None] * step / (abs(step).max() * MASK_SIDE)
    return line[((line >= 0) & (line < 1)).all(1) & ((line < low) | (line > high)).any(1)]


def ray_prompts(people: Sequence[Person], size: tuple[int, int]) -> Floats:
    """Where to ask for regions: at each gaze's point, and along it, most densely near the head."""
    gazes = [(person.point, line) for person in people if len(line := sight_line(person, size))]
    if len(gazes) < 2:
        return np.zeros((0, 2), np.float32)
    count = min(PROMPTS_A_RAY, MOST_PROMPTS // len(gazes))
    shares = ((np.arange(count) + 0.7) / count) ** 1.5
    prompts = [[point, *line[(shares * len(line)).astype(int)]] for point, line in gazes]
    return np.vstack(prompts).astype(np.float32)


def reached(
    person: Person, people: Sequence[Person], regions: Regions, space: Space, in_3d: bool = True
) -> int | None:
    """The region at which this person looks."""
    line = sight_line(person, space.size)
    if in_3d and space.depth is None and len(line):
        # Nothing would rule out the backdrop beside the head, so begin at the heatmap's peak.
        line = np.vstack([person.point, line])
        line = line[np.argsort(np.linalg.norm(line - person.point, axis=1), kind="stable")]
    crossings = _holds(regions, line)
    low, high = np.reshape(person.head, (2, 2))
    own = _holds(regions, low + OWN_PLACES * (high - low)).any(1)
    crossed = np.flatnonzero(crossings.any(1) & ~own)
    eye = space.eye(person.head)
    ray = gaze_ray(eye, person.direction)
    for index in sorted(crossed.tolist(), key=lambda index: crossings[index].argmax()):
        points = line[crossings[index]]
        z = _depth(regions, index, points, people, space) if in_3d else np.nan
        if np.isnan(z):  # nothing rules it out
            return index
        towards = space.unproject(points, np.full(len(points), z)) - eye
        cosines = towards @ ray / np.linalg.norm(towards, axis=1)
        if cosines.max() >= math.cos(math.radians(MATCH_DEGREES)):
            return index
    return None


def candidates(
    people: Sequence[Person], found: Attention, regions: Regions, space: Space, in_3d: bool
) -> list[Candidate]:
    """A group for each region that two or more people reach, surest first."""
    lookers = defaultdict(list)
    for row, person in enumerate(people):
        lookers[reached(person, people, regions, space, in_3d)].append(row)
    groups = [
        Candidate(
            inner_point(regions.masks[index], np.mean([people[row].point for row in rows], 0)),
            frozenset(people[row].id for row in rows),
            float(regions.scores[index] * found.states[rows, 0].mean()),
            found.targets[rows].mean(0),
            outlined(regions.masks[index]),
        )
        for index, rows in lookers.items()
        if index is not None and len(rows) >= 2
    ]
    return sorted(groups, key=lambda group: -group.confidence)


def near_prompts(point: Point) -> Floats:
    offsets = NEAR * np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
    return (point + offsets).clip(0, 0.999).astype(np.float32)


def choose(point: Point, members: Sequence[Person], regions: Regions, space: Space) -> int | None:
    """Of the regions near a group's point, the one under it, unless two more rays say otherwise."""
    merits = regions.scores + 1.5 * _holds(regions, near_prompts(point)[:1])[:, 0]
    for person in members if space.depth is not None else ():
        if (index := reached(person, members, regions, space)) is not None:
            merits[index] += 1
    return int(merits.argmax()) if len(merits) else None


def outlined(mask: np.ndarray) -> Thing:
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    largest = max(contours, key=cv2.contourArea)
    left, top, width, height = cv2.boundingRect(largest)
    box = np.array([(left, top), (left + width, top + height)]) / MASK_SIDE
    outline = (cv2.approxPolyDP(largest, OUTLINE_TOLERANCE, closed=True)[:, 0] + 0.5) / MASK_SIDE
    low, high = map(to_point, box.tolist())
    return Thing((*low, *high), tuple(map(to_point, outline.tolist())))


def _depth(
    regions: Regions, index: int, points: np.ndarray, people: Sequence[Person], space: Space
) -> float:
    """A region's depth where a line crosses it. Without a depth map, only a person's is known."""
    if space.depth is None:
        inside = _holds(regions, _centres(people))[index]
        return median(np.array([space.eye(p.head)[2] for p in np.array(people)[inside]]))
    columns, rows = (points * space.depth.shape[::-1]).astype(int).T
    z = median(space.depth[rows, columns])
    if np.isnan(z):  # the line runs through a hole
        small = cv2.resize(space.depth, (MASK_SIDE,) * 2, interpolation=cv2.INTER_NEAREST)
        return median(small[regions.masks[index]])
    return z


def _centres(people: Sequence[Person]) -> np.ndarray:
    return np.reshape([person.head for person in people], (-1, 2, 2)).mean(1)


def _holds(regions: Regions, points: np.ndarray) -> np.ndarray:
    """(regions, points)."""
    columns, rows = (points * MASK_SIDE).astype(int).clip(0, MASK_SIDE - 1).T
    return regions.masks[:, rows, columns]


def inner_point(mask: np.ndarray, near: np.ndarray | None = None) -> Floats:
    """The mask's pixel nearest a point, by default its centroid, which may itself lie outside."""
    pixels = (np.argwhere(mask)[:, ::-1] + 0.5) / MASK_SIDE
    gaps = np.square(pixels - (pixels.mean(0) if near is None else near)).sum(1)
    return pixels[gaps.argmin()].astype(np.float32)
