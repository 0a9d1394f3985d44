"""The PyTorch modules on a seeded test picture: what engines are built from and checked against."""

from functools import cached_property, partial

import cv2
import numpy as np
import torch

from jointgaze_engines import motion, pictures, spec
from jointgaze_engines.backends.base import GRAPHS, Engine, Graph, to_host
from jointgaze_engines.errors import EngineError
from jointgaze_engines.inference import Inference, Sight
from jointgaze_engines.networks.graphs import Networks

# Of each output's size: loose enough for half precision, which the tests confirm.
TOLERANCE = 0.05
LEADING_CANDIDATES = 4

Example = tuple[list[np.ndarray], list[np.ndarray]]  # inputs, and the module's outputs


def drawn_scene(width: int, height: int, people: int) -> tuple[pictures.Image, pictures.Floats]:
    """Figures with faces on a mottled ground, and their head boxes."""
    rng = np.random.default_rng(people)
    image = cv2.resize(rng.integers(40, 220, (9, 16, 3), np.uint8), (width, height))
    places = np.column_stack([(np.arange(people) + 0.5) / people, rng.uniform(0.2, 0.5, people)])
    circles = np.column_stack([places * (width, height), rng.uniform(40, 80, people)])
    for x, y, size in circles.astype(int).tolist():
        r, turn = size // 2, int(rng.integers(-size // 6, size // 6))
        cv2.ellipse(
            image, (x, y + 5 * r), (2 * r, 4 * r), 0, 0, 360, rng.integers(255, size=3).tolist(), -1
        )
        cv2.ellipse(image, (x, y - r // 4), (r, r), 0, 0, 360, (20, 30, 50), -1)
        cv2.ellipse(image, (x + turn, y + r // 8), (r * 3 // 4, r), 0, 0, 360, (130, 160, 215), -1)
        for dx, dy in ((-r // 3, 0), (r // 3, 0), (0, r * 2 // 3)):
            cv2.ellipse(
                image, (x + 2 * turn + dx, y + dy), (r // 6, r // 12), 0, 0, 360, (40, 40, 80), -1
            )
    boxes = pictures.head_boxes(circles.astype(np.float32), width, height)
    return np.asarray(cv2.GaussianBlur(image, (0, 0), 1.5)), boxes


class Reference:
    def __init__(self, setup: spec.Setup) -> None:
        self.networks = Networks(setup)

    @cached_property
    def examples(self) -> list[dict[str, Example]]:
        """Each graph at two shapes. Export traces the first, so the second proves it flexible."""
        return [self._run(640, 360, 5), self._run(300, 400, 1)]

    def check(self, graph: Graph, engine: Engine) -> None:
        """Raise unless the engine agrees with the module."""
        for example in self.examples:
            inputs, expected = example[graph.name]
            for number, (want, got) in enumerate(zip(expected, engine(*inputs), strict=True)):
                error = _error(want, to_host(got), graph.ranked)
                if not error <= TOLERANCE:
                    raise EngineError(
                        f"its {graph.name} engine disagrees with PyTorch: output {number} "
                        f"is off by {error:.0%}"
                    )

    def _run(self, width: int, height: int, people: int) -> dict[str, Example]:
        examples = {}

        @torch.no_grad()
        def run(graph: str, *inputs: np.ndarray) -> list[np.ndarray]:
            result = self.networks.module(graph)(*map(torch.from_numpy, inputs))
            outputs = [x.numpy() for x in (result if isinstance(result, tuple) else [result])]
            examples[graph] = ([np.ascontiguousarray(x) for x in inputs], outputs)
            return outputs

        engines = {graph.name: partial(run, graph.name) for graph in GRAPHS}
        inference = Inference("reference", self.networks.setup, engines)
        image, boxes = drawn_scene(width, height, people)
        picture = inference.picture(image)
        still = inference.detector_view(picture)
        moved = motion.motion(still, [np.roll(still, shift, 1) for shift in (2, 4)])
        ((_, _, balls),) = inference.detect([picture], [moved])
        (traits,), (features,) = inference.person([picture], [boxes]), inference.scene([picture])
        inference.attend([Sight(features, boxes, traits, balls, (width, height))])
        return examples


def _error(want: np.ndarray, got: np.ndarray, ranked: bool) -> float:
    if want.shape != got.shape:
        return np.inf
    if not ranked:
        return float(np.linalg.norm(got - want) / (np.linalg.norm(want) + 1e-9))
    want, got = (x.reshape(-1, x.shape[-1]) for x in (want, got))
    scale = np.abs(want).max(0) + 1e-2
    gaps = (np.abs(want[:LEADING_CANDIDATES, None] - got) / scale).max(-1)
    # A near tie between neighbouring cells may move one candidate, but not most of them.
    return float(np.median(gaps.min(1)))
