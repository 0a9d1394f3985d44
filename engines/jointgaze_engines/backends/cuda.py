"""Inference on a GPU: one upload for each frame, and one CUDA graph for each stage and shape."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from jointgaze_engines import spec
from jointgaze_engines.backends.base import CROPS, Engine
from jointgaze_engines.inference import Inference
from jointgaze_engines.kernels import cutouts
from jointgaze_engines.pictures import Cutouts, Image, Pyramid

# Padding is nearly free on a GPU, while each shape costs a capture.
PICTURE_BUCKETS = (1, spec.GPU_BATCH)
PEOPLE_BUCKETS = (16, spec.MAX_PEOPLE)
CROP_BUCKETS = (16, 32, 128, CROPS.most)
CALLS_BEFORE_CAPTURE = 2  # to spare shapes that never return

_capturing = threading.Lock()


class DevicePicture(Pyramid):
    @cached_property
    def bytes(self) -> Tensor:
        """Uploaded on the stream of the first stage that asks, which waits for it to arrive."""
        pinned = torch.empty(self.image.shape, dtype=torch.uint8, pin_memory=True)
        np.copyto(pinned.numpy(), self.image)
        return pinned.cuda(non_blocking=True)


class Lane:
    """A stage's own stream, so that stages overlap. Its graphs take turns, and so share memory."""

    def __init__(self) -> None:
        self.lock, self.stream = threading.Lock(), torch.cuda.Stream()
        self.pool = torch.cuda.graph_pool_handle()


class Replay:
    """A function of fixed shapes, from pinned memory to pinned memory."""

    def __init__(
        self, function: Callable[..., list[Tensor]], like: Sequence[np.ndarray], rows: int
    ) -> None:
        self._function = function
        self._pinned = [torch.from_numpy(x[:1].repeat(rows, 0)).pin_memory() for x in like]
        self._inputs = [x.numpy() for x in self._pinned]
        self._outputs: list[Tensor] = []
        self._graph: torch.cuda.CUDAGraph | None = None
        self._calls = 0

    def __call__(self, inputs: Sequence[np.ndarray], lane: Lane) -> list[np.ndarray]:
        count = len(inputs[0])
        for buffer, values in zip(self._inputs, inputs, strict=True):
            buffer[:count], buffer[count:] = values, values[0]  # stale rows may name freed pictures
        if self._calls == CALLS_BEFORE_CAPTURE:
            self._launch()  # libraries set themselves up for each thread, but not in a capture
            self._graph = torch.cuda.CUDAGraph()
            with _capturing:
                self._graph.capture_begin(lane.pool, capture_error_mode="thread_local")
                self._launch()
                self._graph.capture_end()
        self._calls += 1
        if self._graph:
            self._graph.replay()
        else:
            self._launch()
        lane.stream.synchronize()
        return [output.numpy()[:count].copy() for output in self._outputs]

    def _launch(self) -> None:
        results = self._function(*(x.cuda(non_blocking=True) for x in self._pinned))
        if not self._outputs:
            self._outputs = [torch.empty(x.shape, dtype=x.dtype, pin_memory=True) for x in results]
        for output, result in zip(self._outputs, results, strict=True):
            output.copy_(result, non_blocking=True)


class CudaInference(Inference):
    batch = spec.GPU_BATCH

    def __init__(self, backend: str, setup: spec.Setup, engines: Mapping[str, Engine]) -> None:
        super().__init__(backend, setup, engines)
        torch.cuda.synchronize()
        self._lanes = {name: Lane() for name in ("detector", "person", "scene", "attend")}
        self._replays: dict[object, Replay] = {}

    def picture(self, image: Image) -> Pyramid:
        return DevicePicture(image)

    def places(self, people: int) -> int:
        return _bucket(people, PEOPLE_BUCKETS)

    def call(self, name: str, *inputs: Cutouts | np.ndarray) -> list[np.ndarray]:
        lane = self._lanes[name]
        with lane.lock, torch.cuda.stream(lane.stream):
            arrays = [_table(x) if isinstance(x, Cutouts) else x for x in inputs]
            cuts = tuple(
                (x.size, x.squares is None) if isinstance(x, Cutouts) else None for x in inputs
            )
            rows = _bucket(len(arrays[0]), CROP_BUCKETS if name == "person" else PICTURE_BUCKETS)
            key = name, rows, cuts, *(x.shape[1:] for x in arrays)
            if key not in self._replays:
                function = self.function(name)

                def cut_and_run(*tensors: Tensor) -> list[Tensor]:
                    pairs = zip(tensors, cuts, strict=True)
                    return function(*(cutouts.cut(x, *cut) if cut else x for x, cut in pairs))

                self._replays[key] = Replay(cut_and_run, arrays, rows)
            return self._replays[key](arrays, lane)


def _table(parts: Cutouts) -> np.ndarray:
    return cutouts.table(parts, [p.bytes.data_ptr() for p in parts.pictures])  # type: ignore[attr-defined]


def _bucket(count: int, buckets: Sequence[int]) -> int:
    return next(bucket for bucket in buckets if bucket >= count)
