"""Batches for the attention model: cached photos, mirrored, cropped and set side by side."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from jointgaze_engines import spec
from jointgaze_engines.networks.person import Person
from jointgaze_engines.networks.scene import Neck, View
from jointgaze_engines.pictures import Floats, stretch
from jointgaze_engines.training.features import VIEWS, Features

COMPOSITE_SHARE = 0.12  # photos with several groups are rare, so some are made
SIZE_CLASSES = (1, 2, 4, 7, 12)  # scenes are batched with others of about as many people


class Truth(NamedTuple):
    points: Tensor  # (B, N, 2); meaningful where the state is `inside`
    states: Tensor  # (B, N), -100 for padding
    targets: Tensor  # (B, N), -100 where there is none
    groups: Tensor  # (B, N): the same number for members of one group, -1 for the rest

    @property
    def inside(self) -> Tensor:
        return self.states == spec.STATES.index("inside")


@dataclass(frozen=True)
class Panel:
    """A photo's place in a scene: a point p of the photo lands at p * scale + shift."""

    features: Features
    scale: Floats
    shift: Floats
    span: tuple[float, float] = (0.0, 1.0)  # the scene's columns that it fills

    def place(self, points: Floats) -> tuple[Floats, Any]:
        placed = points * self.scale + self.shift
        return placed, ((placed >= (self.span[0], 0)) & (placed <= (self.span[1], 1))).all(-1)


class Scene:
    """One example. Without `rng` it is the photo as it is."""

    def __init__(self, panels: list[Panel], rng: np.random.Generator | None) -> None:
        self.panels = panels
        photo = panels[0].features.photo
        self.stretch = stretch(*(photo.size / np.abs(panels[0].scale)).tolist())
        # `room` is the default and must cope with sport too, so it trains on half of that.
        sports = rng is not None and photo.label.scene == "sports" and rng.random() < 0.5
        self.kind = spec.SCENES.index("sports" if sports else "room")
        self.people: list[tuple[Floats, Floats, Floats, int, int, int]] = []
        balls = []
        for number, panel in enumerate(panels):
            self._add_people(panel, number * spec.MAX_PEOPLE, rng)
            placed, seen = panel.place(panel.features.balls[:, :2])
            balls.append(np.column_stack([placed, panel.features.balls[:, 2] * seen]))
        self.balls = np.vstack(balls)
        if rng is not None:  # the detector has seen these balls, and is too sure of them
            self.balls[:, 2] *= rng.uniform(0.3, 1.1, len(self.balls)) * (rng.random() < 0.85)
        self.balls = self.balls[np.argsort(-self.balls[:, 2])[: spec.BALL_CANDIDATES]]

    def _add_people(self, panel: Panel, first_group: int, rng: np.random.Generator | None) -> None:
        photo = panel.features.photo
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
            state, target, group = person.state, -100, -1
            point, seen = panel.place(np.array(person.point or (0.5, 0.5), np.float32))
            if state == "inside" and seen:
                word = person.target
                target = spec.TARGETS.index(word) if word in spec.TARGETS else 0
                group = group_of.get(i, -1)
            elif state == "inside":
                state = "outside"
            embedding = panel.features.embeddings[i, views[i]]
            row = (heads[i].clip(0, 1), embedding, point, spec.STATES.index(state), target, group)
            self.people.append(row)


def plain_scene(features: Features) -> Scene:
    return Scene([Panel(features, np.ones(2, np.float32), np.zeros(2, np.float32))], None)


def random_scene(first: Features, second: Features, rng: np.random.Generator) -> Scene:
    if rng.random() < COMPOSITE_SHARE:
        return Scene([_panel(first, (0.0, 0.5), rng), _panel(second, (0.5, 1.0), rng)], rng)
    return Scene([_panel(first, (0.0, 1.0), rng)], rng)


def _panel(features: Features, span: tuple[float, float], rng: np.random.Generator) -> Panel:
    zoom = np.exp(rng.uniform(0, math.log(1.3), 2)) if rng.random() < 0.6 else np.ones(2)
    scale, shift = zoom, rng.random(2) * (1 - zoom)
    if rng.random() < 0.5:
        scale[0], shift[0] = -scale[0], 1 - shift[0]
    width = np.array([span[1] - span[0], 1])
    scale, shift = scale * width, shift * width + (span[0], 0)
    return Panel(features, scale.astype(np.float32), shift.astype(np.float32), span)


def by_size(scenes: list[Scene], most: int = 64) -> list[list[Scene]]:
    """Split scenes into batches that need little padding, leaving out the empty ones."""
    classes: dict[int, list[Scene]] = {}
    for scene in scenes:
        if scene.people:
            classes.setdefault(int(np.searchsorted(SIZE_CLASSES, len(scene.people))), []).append(
                scene
            )
    return [same[i : i + most] for same in classes.values() for i in range(0, len(same), most)]


def collate(
    scenes: list[Scene], neck: Neck | None, person: Person, noise: float
) -> tuple[View, Truth]:
    """Pad scenes into tensors. Without a neck, the view has no scene features."""
    device = person.compass.device

    def tensor(rows: object) -> Tensor:
        return torch.tensor(np.array(rows), dtype=torch.float32, device=device)

    most = max(len(scene.people) for scene in scenes)
    blank = (np.full(4, 0.5), np.zeros(spec.EMBEDDING), np.full(2, 0.5), -100, -100, -1)
    rows = [row for s in scenes for row in (*s.people, *[blank] * (most - len(s.people)))]
    heads, embeddings, points, states, targets, groups = (
        tensor(column).unflatten(0, (-1, most)) for column in zip(*rows, strict=True)
    )
    with torch.no_grad():
        traits = person.describe(embeddings + noise * torch.randn_like(embeddings))
    view = View(
        _features(scenes, neck, device) if neck else torch.empty(0),
        heads,
        traits,
        (states >= 0).float(),
        tensor([scene.balls for scene in scenes]),
        tensor([scene.stretch for scene in scenes]),
        tensor(np.eye(len(spec.SCENES))[[scene.kind for scene in scenes]]),
    )
    return view, Truth(points, states.long(), targets.long(), groups.long())


def _features(scenes: list[Scene], neck: Neck, device: torch.device) -> Tensor:
    """The neck's output, resampled as each scene's panels say."""
    owners, panels = zip(*((i, p) for i, s in enumerate(scenes) for p in s.panels), strict=True)
    tokens = torch.from_numpy(np.stack([panel.features.tokens for panel in panels]))
    features = neck(tokens.to(device).float())
    side = features.shape[-1]
    steps = (np.arange(side, dtype=np.float32) + 0.5) / side
    cells = np.stack(np.meshgrid(steps, steps), axis=-1)
    grid = torch.from_numpy(np.stack([(cells - p.shift) / p.scale * 2 - 1 for p in panels]))
    shown = torch.from_numpy(np.stack([(p.span[0] < steps) & (steps < p.span[1]) for p in panels]))
    moved = functional.grid_sample(
        features, grid.to(device), padding_mode="border", align_corners=False
    )
    whole = features.new_zeros(len(scenes), *features.shape[1:])
    return whole.index_add(
        0, torch.tensor(owners, device=device), moved * shown.to(device)[:, None, None]
    )
