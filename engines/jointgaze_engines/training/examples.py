"""Batches for the attention model: photos mirrored, cropped and set side by side."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from jointgaze_engines import spec
from jointgaze_engines.networks.decoder import View
from jointgaze_engines.networks.person import Person
from jointgaze_engines.networks.scene import Scene
from jointgaze_engines.pictures import Floats, Image, stretch
from jointgaze_engines.training.features import VIEWS, Features
from jointgaze_engines.training.loop import Arrays
from jointgaze_engines.training.person import UNLABELLED, class_of
from jointgaze_engines.training.photos import jitter_colour

COMPOSITE_SHARE = 0.12  # photos with several groups are rare, so some are made
MOST_PEOPLE = 16  # in a training example
INSIDE = spec.STATES.index("inside")


class Truth(NamedTuple):
    """Classes are UNLABELLED for padding, and where nobody labelled them."""

    points: Tensor  # (B, N, 2); meaningful where `inside`
    states: Tensor  # (B, N)
    targets: Tensor  # (B, N)
    actions: Tensor  # (B, N)
    groups: Tensor  # (B, N): the same number for members of one group, -1 for the rest
    inside: Tensor  # (B, N): 1 where a point is labelled
    grouped: Tensor  # (B,): 1 where groups are labelled

    @property
    def fellows(self) -> Tensor:
        """(B, N, N): each person's group, themselves included; empty if nobody else is in it."""
        same = (self.groups[:, :, None] == self.groups[:, None]) & (self.groups >= 0)[..., None]
        return same & (same.sum(-1, keepdim=True) >= 2)


@dataclass(frozen=True)
class Panel:
    """A photo's place in an example: a point p of the photo lands at p * scale + shift."""

    features: Features
    scale: Floats
    shift: Floats
    span: tuple[float, float] = (0.0, 1.0)  # the example's columns that it fills

    def place(self, points: Floats) -> tuple[Floats, Any]:
        placed = points * self.scale + self.shift
        return placed, ((placed >= (self.span[0], 0)) & (placed <= (self.span[1], 1))).all(-1)

    def tokens(self, tokens: np.ndarray) -> np.ndarray:
        """Its part of the example's tokens: for each cell, the photo's nearest."""
        steps = (np.arange(len(tokens)) + 0.5) / len(tokens)
        cells = (steps[:, None] - self.shift) / self.scale * len(tokens)
        columns, rows = cells.astype(int).clip(0, len(tokens) - 1).T
        return tokens[rows[:, None], columns[(self.span[0] < steps) & (steps <= self.span[1])]]

    def picture(self, side: int, drift: Floats) -> Image:
        size = (np.abs(self.scale) * side).round().astype(int)
        left, right = (round(edge * side) for edge in self.span)
        zoom = self.scale * side / size
        corner = (self.shift + drift) * side - (left, 0) + (zoom - 1) / 2
        source = self.features.photo.picture.resized(*size.tolist())
        matrix = np.column_stack([np.diag(zoom), corner])
        return np.asarray(
            cv2.warpAffine(source, matrix, (right - left, side), borderMode=cv2.BORDER_REPLICATE)
        )


class Example:
    """Without `rng` it is the photo as it is."""

    def __init__(self, panels: list[Panel], rng: np.random.Generator | None) -> None:
        self._panels, self._rng = panels, rng
        photo = panels[0].features.photo
        self.stretch = stretch(*(photo.size / np.abs(panels[0].scale)).tolist())
        self.grouped = all(panel.features.photo.label.groups is not None for panel in panels)
        # `room` is the default and must cope with sport too, so it trains on half of that.
        sports = rng is not None and photo.label.scene == "sports" and rng.random() < 0.5
        self.kind = spec.one_hot_scene("sports" if sports else "room")[0]
        self.people: list[np.ndarray] = []
        balls = []
        for number, panel in enumerate(panels):
            self._add_people(panel, number * spec.MAX_PEOPLE)
            placed, seen = panel.place(panel.features.balls[:, :2])
            balls.append(np.column_stack([placed, panel.features.balls[:, 2] * seen]))
        self.balls = np.vstack(balls)
        if rng is not None:  # the detector has seen these balls, and is too sure of them
            self.balls[:, 2] *= rng.uniform(0.4, 1.2, len(self.balls)) * (rng.random() < 0.85)
            del self.people[MOST_PEOPLE:]
        self.balls = self.balls[np.argsort(-self.balls[:, 2])[: spec.BALL_CANDIDATES]]

    def picture(self, side: int) -> np.ndarray:
        """Pixels, or the scene backbone's tokens where they are known."""
        rng = self._rng
        if cached := [p.tokens(t) for p in self._panels if (t := p.features.tokens) is not None]:
            return np.hstack(cached)
        if rng is None:
            return self._panels[0].features.photo.picture.resized(side, side)
        # In video the scene's features are older than the heads.
        drift = (rng.normal(0, 0.015, 2) * (rng.random() < 0.3)).astype(np.float32)
        return np.hstack([jitter_colour(panel.picture(side, drift), rng) for panel in self._panels])

    def _add_people(self, panel: Panel, first_group: int) -> None:
        photo, rng = panel.features.photo, self._rng
        groups = photo.label.groups or []
        group_of = {m: first_group + g for g, group in enumerate(groups) for m in group.members}
        corners = panel.place(photo.heads_xyxy.reshape(-1, 2, 2))[0]
        heads = np.sort(corners, axis=1).reshape(-1, 4)
        kept = panel.place(photo.heads_xyxy.reshape(-1, 2, 2).mean(1))[1]
        views = np.zeros(len(heads), int)
        if rng is not None:
            extent = np.tile(heads[:, 2:] - heads[:, :2], 2)
            heads += rng.normal(0, 0.05, heads.shape) * extent
            views = rng.integers(VIEWS // 2, size=len(heads)) * 2 + (panel.scale[0] < 0)
            if len(heads) > 2 and rng.random() < 0.3:
                kept &= rng.random(len(heads)) < rng.uniform(0.4, 1.0)
        for i in np.flatnonzero(kept).tolist():
            person = photo.people[i]
            state, target, group = person.state, UNLABELLED, -1
            point, inside = panel.place(np.array(person.gaze_point or (0.5, 0.5), np.float32))
            if inside := inside and person.gaze_point is not None:
                word = person.target
                target = class_of(
                    word and (word if word in spec.TARGETS else "other"), spec.TARGETS
                )
                state, group = "inside", group_of.get(i, -1)
            elif person.gaze_point:
                state = "outside"
            classes = class_of(state, spec.STATES), target, class_of(person.action, spec.ACTIONS)
            embedding = panel.features.embeddings[i, views[i]]
            self.people.append(
                np.hstack([heads[i].clip(0, 1), embedding, point, *classes, group, inside, 1])
            )


def plain_example(features: Features) -> Example:
    return Example([Panel(features, np.ones(2, np.float32), np.zeros(2, np.float32))], None)


def random_example(first: Features, second: Features, rng: np.random.Generator) -> Example:
    for _ in range(10):  # a crop may leave nobody in view
        if rng.random() < COMPOSITE_SHARE:
            panels = [_panel(first, (0.0, 0.5), rng), _panel(second, (0.5, 1.0), rng)]
        else:
            panels = [_panel(first, (0.0, 1.0), rng)]
        if (example := Example(panels, rng)).people:
            return example
    return plain_example(first)


def _panel(features: Features, span: tuple[float, float], rng: np.random.Generator) -> Panel:
    zoom = np.exp(rng.uniform(0, math.log(1.45), 2)) if rng.random() < 0.7 else np.ones(2)
    scale, shift = zoom, rng.random(2) * (1 - zoom)
    if rng.random() < 0.5:
        scale[0], shift[0] = -scale[0], 1 - shift[0]
    width = np.array([span[1] - span[0], 1])
    scale, shift = scale * width, shift * width + (span[0], 0)
    return Panel(features, scale.astype(np.float32), shift.astype(np.float32), span)


def collate(examples: list[Example], side: int | None) -> Arrays:
    """Pad examples into arrays for `to_view`. Without a `side` there are no pictures."""
    blank = np.hstack([[0.5] * 4, [0] * spec.EMBEDDING, 0.5, 0.5, [UNLABELLED] * 3, -1, 0, 0])
    most = max(len(example.people) for example in examples)
    rows = [
        ([*e.people, *[blank] * (most - len(e.people))], e.balls, e.stretch, e.kind, e.grouped)
        for e in examples
    ]
    images = np.stack([example.picture(side) for example in examples]) if side else np.zeros(0)
    return [images, *(np.array(column, np.float32) for column in zip(*rows, strict=True))]


def to_view(
    batch: list[Tensor], scene: Scene | None, person: Person, noise: float
) -> tuple[View, Truth]:
    images, people, balls, shape, kind, grouped = batch
    heads, embeddings, points, classes, flags = people.split([4, spec.EMBEDDING, 2, 4, 2], dim=-1)
    with torch.no_grad():
        traits = person.describe(embeddings + noise * torch.randn_like(embeddings))
    features = images
    if scene:
        cached = images.is_floating_point()
        features = scene.neck(images.permute(0, 3, 1, 2).float()) if cached else scene(images)
    states, targets, actions, groups = classes.long().unbind(-1)
    view = View(features, heads, traits, flags[..., 1], balls, shape, kind)
    return view, Truth(points, states, targets, actions, groups, flags[..., 0], grouped)
