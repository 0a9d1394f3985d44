"""Runs a back end's engines on pictures, several at a time. Results are arrays on the host."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from jointgaze_engines import pictures, spec
from jointgaze_engines.backends.base import Array, Engine, to_host
from jointgaze_engines.pictures import Cutouts, Floats, Image, Pyramid

Features = tuple[Floats, ...]


class Detections(NamedTuple):
    """Candidates, best first, in 0..1."""

    xyxy: Floats
    scores: Floats
    balls: Floats  # x, y, score


class Sight(NamedTuple):
    """What is known of a picture with at least one person in it."""

    features: Features
    xyxy: Floats
    traits: Floats
    balls: Floats
    size: tuple[int, int]


class Findings(NamedTuple):
    points: Floats  # (people, 2)
    states: Floats  # (people, classes) probabilities, as are the next two
    targets: Floats
    actions: Floats
    heatmap: Floats  # H_F, flat
    peak: Floats
    groups: Floats  # (spec.MAX_GROUPS, 3 + people): point, confidence, membership


class Inference:
    """Each method takes up to `batch` pictures, and may be called from any thread."""

    batch = 1

    def __init__(self, backend: str, setup: spec.Setup, engines: Mapping[str, Engine]) -> None:
        self.backend, self.setup, self.engines = backend, setup, engines
        self._kind = spec.one_hot_scene(setup.scene)[0]

    def picture(self, image: Image) -> Pyramid:
        return Pyramid(image)

    def detector_view(self, picture: Pyramid) -> Image:
        return picture.resized(*self._detector_size(picture))

    def detect(self, batch: Sequence[Pyramid], motions: Sequence[Image | None]) -> list[Detections]:
        """In sport, each picture may come with the `motion.motion` of its `detector_view`."""
        sizes, found = [*map(self._detector_size, batch)], {}
        for width, height in dict.fromkeys(sizes):
            alike = [i for i, size in enumerate(sizes) if size == (width, height)]
            inputs: list[Array] = [Cutouts([batch[i] for i in alike], (width, height))]
            if self.setup.scene == "sports":
                still = np.zeros((height, width, 2), np.uint8)
                inputs.append(np.stack([still if (m := motions[i]) is None else m for i in alike]))
            for i, heads, *balls in zip(alike, *self.call("detector", *inputs), strict=True):
                chosen = balls[0 if motions[i] is None else -1]
                xyxy = pictures.head_boxes(heads, width, height)
                found[i] = Detections(
                    xyxy, heads[:, 3], chosen / np.array([width, height, 1], np.float32)
                )
        return [found[i] for i in range(len(batch))]

    def person(self, batch: Sequence[Pyramid], boxes: Sequence[Floats]) -> list[Floats]:
        """The traits of each picture's heads."""
        rows = list(zip(batch, boxes, strict=True))
        owners = [picture for picture, xyxy in rows for _ in range(len(xyxy))]
        traits = np.zeros((0, spec.TRAITS), np.float32)
        if owners:
            circles = np.concatenate([pictures.head_circles(x, p.width, p.height) for p, x in rows])
            (traits,) = self.call(
                "person", *pictures.person_cutouts(owners, circles, self.setup.tier)
            )
        return [traits[a:b] for a, b in pairwise(accumulate(map(len, boxes), initial=0))]

    def scene(self, batch: Sequence[Pyramid]) -> list[Features]:
        inputs = (Cutouts(batch, (side, side)) for side in self.setup.scene_sides)
        return list(zip(*self.call("scene", *inputs), strict=True)) if batch else []

    def attend(self, batch: Sequence[Sight]) -> list[Findings]:
        if not batch:
            return []
        counts = [len(sight.xyxy) for sight in batch]
        shape = len(batch), self.places(max(counts))
        heads, traits, present = (
            np.zeros((*shape, *rest), np.float32) for rest in ([4], [spec.TRAITS], [])
        )
        for i, (sight, count) in enumerate(zip(batch, counts, strict=True)):
            heads[i, :count], traits[i, :count], present[i, :count] = sight.xyxy, sight.traits, 1
        rows = [(s.balls, pictures.stretch(*s.size), self._kind, *s.features) for s in batch]
        balls, stretch, kind, features, *foreign = map(np.array, zip(*rows, strict=True))
        outputs = self.call(
            "attend", features, heads, traits, present, balls, stretch, kind, *foreign
        )
        return [
            Findings(
                points[:n], states[:n], targets[:n], actions[:n], h_f, peak, groups[:, : 3 + n]
            )
            for n, points, states, targets, actions, h_f, peak, groups in zip(
                counts, *outputs, strict=True
            )
        ]

    def places(self, people: int) -> int:
        """How many rows so many people take, padding included."""
        return people

    def call(self, name: str, *inputs: Cutouts | np.ndarray) -> list[np.ndarray]:
        arrays = (x.cut() if isinstance(x, Cutouts) else x for x in inputs)
        return [*map(to_host, self.function(name)(*arrays))]

    def function(self, name: str) -> Engine:
        return self._attend if name == "attend" else self.engines[name]

    def _attend(self, *inputs: Array) -> list[Array]:
        """Three engines with nothing between them."""
        view, engines = inputs[:7], self.engines
        *looks, joint, tokens, h_at = engines["gaze"](*inputs)
        (h_f,) = engines["heatmap"](joint, h_at, view[-1])
        return [*looks[1:], h_f, *engines["groups"](*view, *looks, joint, tokens, h_f)]

    def _detector_size(self, picture: Pyramid) -> tuple[int, int]:
        return pictures.detector_size(picture.width, picture.height, self.setup.detector_pixels)
