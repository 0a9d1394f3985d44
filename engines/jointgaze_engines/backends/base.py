"""What a back end provides, and the graphs that it provides it for."""

import os
import sys
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import psutil

from jointgaze_engines import spec

# A NumPy array, or a tensor that an engine of the same back end returned and left on its device.
Array = Any


class Engine(Protocol):
    """One graph, ready to run. It may be called from any thread."""

    def __call__(self, *inputs: Array) -> list[Array]: ...


def usable_cores() -> int:
    """Physical ones, unless the process is held to fewer."""
    physical = psutil.cpu_count(logical=False) or 1
    return min(physical, len(os.sched_getaffinity(0))) if sys.platform == "linux" else physical


def to_host(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


@dataclass(frozen=True)
class Axis:
    """A dimension that varies from call to call."""

    name: str
    least: int
    usual: int
    most: int


PICTURES = Axis("pictures", 1, 1, spec.GPU_BATCH)
CROPS = Axis("crops", 1, 16, spec.GPU_BATCH * spec.MAX_PEOPLE)
PEOPLE = Axis("people", 1, 16, spec.MAX_PEOPLE)
ROWS = Axis("rows", spec.DETECTOR_SIDES[0], 288, spec.DETECTOR_SIDES[1])
COLUMNS = Axis("columns", spec.DETECTOR_SIDES[0], 512, spec.DETECTOR_SIDES[1])


@dataclass(frozen=True)
class Graph:
    """`networks/graphs.py` gives each one's inputs and outputs."""

    name: str
    first: Axis = PICTURES  # of every input
    others: dict[int, tuple[Axis, ...]] = field(default_factory=dict)  # the next ones, by input
    ranked: bool = False  # outputs are candidates, best first, whose order rounding can change

    def axes(self, number: int, batched: bool) -> dict[int, Axis]:
        """An input's varying dimensions. Unless `batched`, there is always one picture."""
        axes = enumerate((self.first, *self.others.get(number, ())))
        return {index: axis for index, axis in axes if batched or axis is not PICTURES}


GRAPHS = (
    Graph("detector", others=dict.fromkeys((0, 1), (ROWS, COLUMNS)), ranked=True),
    Graph("person", CROPS),
    Graph("scene"),
    Graph("gaze", others=dict.fromkeys((1, 2, 3), (PEOPLE,))),
    Graph("heatmap"),
    Graph("groups", others=dict.fromkeys((1, 2, 3, 7, 8, 9, 10, 11, 13), (PEOPLE,)), ranked=True),
)
