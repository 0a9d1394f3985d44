"""Puts the networks' numbers into the words and the precision of the messages."""

from collections.abc import Sequence

import numpy as np

from jointgaze.attention.estimate import Attention, Candidate
from jointgaze.attention.places import zone_at
from jointgaze.capture.space import Space
from jointgaze.config import Place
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
COCO_WORDS = {"sports ball": "ball", "cell phone": "phone", "tv": "screen", "bicycle": "bike"}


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


def to_group(candidate: Candidate, episode: int | None, place: Place, space: Space | None) -> Group:
    best, thing = int(candidate.targets.argmax()), candidate.thing
    target = spec.TARGETS[best] if best and candidate.targets[best] >= SURE_OF_TARGET else None
    if thing and thing.name and not (target and thing.name == "person"):  # hands are a person's too
        target = COCO_WORDS.get(thing.name, thing.name)
    members, point = tuple(sorted(candidate.members)), to_point(candidate.point.tolist())
    located = space.locate(point) if space else None
    return Group(
        point, members, round(candidate.confidence, DECIMALS), target,
        f"{len(members)} people are looking at {PHRASES.get(target, f'the {target}')}",
        episode, zone_at(place, point),
        point_3d=None if located is None else tuple(located.round(3).tolist()),
        box=thing.box if thing else None, mask=thing.mask if thing else None,
    )  # fmt: skip
