"""PyTorch: the modules as they are, on a GPU or, as the reference, on the CPU."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from jointgaze_engines.backends.base import Array, Engine, Graph
from jointgaze_engines.backends.compiled import Backend
from jointgaze_engines.networks.graphs import Networks


class TorchEngine:
    def __init__(self, function: Callable[..., Tensor | tuple[Tensor, ...]], device: str) -> None:
        self._function, self._device = function, device

    @torch.inference_mode()
    def __call__(self, *inputs: Array) -> list[Array]:
        result = self._function(*(torch.as_tensor(x, device=self._device) for x in inputs))
        return list(result) if isinstance(result, tuple) else [result]


class TorchCpu(Backend):
    name = "torch (cpu)"

    def engine(self, graph: Graph) -> Engine:
        return TorchEngine(self.reference.networks.module(graph.name), "cpu")


class TorchCuda(Backend):
    name = "torch (cuda)"

    def engine(self, graph: Graph) -> Engine:
        if graph.name == "heatmap":
            engine = heatmap_kernel(self.weights)
        else:
            engine = TorchEngine(
                Networks(self.weights).module(graph.name, half=True).cuda(), "cuda"
            )
        self.reference.check(graph, engine)
        return engine


def heatmap_kernel(weights: Path) -> Engine:
    """The heatmap graph of every CUDA back end."""
    from jointgaze_engines.kernels.heatmap import FusedHeatmap  # only CUDA builds have Triton

    return TorchEngine(FusedHeatmap(Networks(weights).attention.heatmap).cuda(), "cuda")
