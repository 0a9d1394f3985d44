"""Puts the networks' numbers into the words and the precision of the messages."""

from collections.abc import Sequence

import numpy as np

from jointgaze.attention.estimate import Attention, Candidate
from jointgaze.messages import Group, Person, Point
from jointgaze.perception.heads import Heads
from jointgaze_engines import spec
from jointgaze_engines.pictures import Floats

DECIMALS = 4
SURE_OF_TARGET = 0.55
PHRASES = {
    None: "the same spot",
    "person": "someone",
    "face": "someone",
    "hands": "someone's hands",
    "food": "food",
}


def to_point(xy: Sequence[float]) -> Point:
    x, y = xy
    return round(x, DECIMALS), round(y, DECIMALS)


def to_people(heads: Heads, traits: Floats, found: Attention) -> list[Person]:
    bearing = np.arctan2(traits[:, spec.GAZE][:, 1], traits[:, spec.GAZE][:, 0])
    depth = traits[:, spec.DEPTH][:, 0]
    planar = np.sqrt((1 - depth**2).clip(0))
    direction = [planar * np.cos(bearing), planar * np.sin(bearing), depth]
    numbers = np.column_stack([heads.xyxy, heads.scores, *direction, found.points]).astype(float)
    return [
        Person(
            number, tuple(row[:4]), row[4], tuple(row[5:8]), tuple(row[8:]),
            spec.STATES[state], spec.ACTIONS[action],
        )
        for number, row, state, action in zip(
            heads.ids.tolist(),
            numbers.round(DECIMALS).tolist(),
            found.states.argmax(1).tolist(),
            found.actions.argmax(1).tolist(),
            strict=True,
        )
    ]  # fmt: skip


def to_group(candidate: Candidate, episode: int | None = None) -> Group:
    best = int(candidate.targets.argmax())
    target = spec.TARGETS[best] if best and candidate.targets[best] >= SURE_OF_TARGET else None
    caption = (
        f"{len(candidate.members)} people are looking at {PHRASES.get(target, f'the {target}')}"
    )
    members, confidence = tuple(sorted(candidate.members)), round(candidate.confidence, DECIMALS)
    return Group(to_point(candidate.point.tolist()), members, confidence, target, caption, episode)
