"""What a back end provides, and the graphs that it provides it for."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from jointgaze_engines import spec

# A NumPy array, or a tensor that an engine of the same back end returned and left on its device.
Array = Any


class Engine(Protocol):
    """One graph, ready to run. It may be called from any thread."""

    def __call__(self, *inputs: Array) -> list[Array]: ...


def to_host(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


@dataclass(frozen=True)
class Axis:
    """A dimension that varies from call to call."""

    name: str
    least: int
    usual: int
    most: int


PEOPLE = Axis("people", 1, 8, spec.MAX_PEOPLE)
ROWS = Axis("rows", spec.DETECTOR_SIDES[0], 288, spec.DETECTOR_SIDES[1])
COLUMNS = Axis("columns", spec.DETECTOR_SIDES[0], 512, spec.DETECTOR_SIDES[1])


@dataclass(frozen=True)
class Graph:
    name: str
    weights: tuple[str, ...]
    axes: dict[int, dict[int, Axis]] = field(default_factory=dict)  # by input, then dimension
    ranked: bool = False  # outputs are candidates, best first, whose order rounding can change


GRAPHS = (
    Graph("detector", ("detector",), {0: {1: ROWS, 2: COLUMNS}}, ranked=True),
    Graph("person", ("person",), {i: {0: PEOPLE} for i in (0, 1)}),
    Graph("scene", ("backbone", "attention")),
    Graph("gaze", ("attention",), {i: {1: PEOPLE} for i in (1, 2)}),
    Graph("heatmap", ("attention",)),
    Graph("groups", ("attention",), {i: {1: PEOPLE} for i in (1, 2, 5, 6, 7, 8, 10)}, ranked=True),
)


@dataclass(frozen=True)
class Engines:
    """Every graph on one back end; `networks/graphs.py` gives their inputs and outputs."""

    backend: str
    detector: Engine
    person: Engine
    scene: Engine
    gaze: Engine
    heatmap: Engine
    groups: Engine
