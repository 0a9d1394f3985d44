"""PyTorch: the modules as they are on the CPU, and compiled on a GPU."""

from collections.abc import Callable
from importlib.util import find_spec
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from jointgaze_engines.backends.base import Array, Engine, Graph
from jointgaze_engines.backends.compiled import Backend
from jointgaze_engines.backends.reference import Reference
from jointgaze_engines.errors import EngineError
from jointgaze_engines.networks.graphs import Networks

Function = Callable[..., Tensor | tuple[Tensor, ...]]


class TorchEngine:
    def __init__(self, function: Function, device: str) -> None:
        self._function, self._device = function, device

    @torch.no_grad()
    def __call__(self, *inputs: Array) -> list[Array]:
        result = self._function(*(torch.as_tensor(x, device=self._device) for x in inputs))
        return list(result) if isinstance(result, tuple) else [result]


class TorchCpu(Backend):
    def engine(self, graph: Graph) -> Engine:
        return TorchEngine(self.reference.networks.module(graph.name), "cpu")


class TorchCuda(Backend):
    def engine(self, graph: Graph) -> Engine:
        if graph.name == "heatmap":
            return heatmap_kernel(graph, self.reference)
        engine = TorchEngine(self.compiled(self.module(graph).cuda()), "cuda")
        self.reference.check(graph, engine)
        return engine

    def module(self, graph: Graph) -> nn.Module:
        module = fold_batch_norms(Networks(self.setup).module(graph.name, half=True))
        return module.to(memory_format=torch.channels_last)

    def compiled(self, module: nn.Module) -> Function:
        return module


class TorchInductor(TorchCuda):
    """Fuses the modules' small operations. It takes half a minute over each shape, once."""

    def compiled(self, module: nn.Module) -> Function:
        return torch.compile(module, dynamic=False)


class TorchTensorRT(TorchCuda):
    """Compiles a module for each shape that it meets, which the buckets keep few."""

    def compiled(self, module: nn.Module) -> Function:
        if not find_spec("torch_tensorrt"):
            raise EngineError("Torch-TensorRT is not installed: install the `torch-tensorrt` extra")
        import torch_tensorrt  # noqa: F401  # registers the compiler

        return torch.compile(module, backend="tensorrt", dynamic=False)


def heatmap_kernel(graph: Graph, reference: Reference) -> Engine:
    """The heatmap graph of every CUDA back end."""
    from jointgaze_engines.kernels.heatmap import FusedHeatmap  # only CUDA builds have Triton

    engine = TorchEngine(FusedHeatmap(reference.networks.attention.heatmap).cuda(), "cuda")
    reference.check(graph, engine)
    return engine


def fold_batch_norms(network: nn.Module) -> nn.Module:
    """Merge each batch norm into the convolution before it, as ONNX runtimes do themselves."""
    for parent in list(network.modules()):
        for (name, layer), (next_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(layer, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                dtype = layer.weight.dtype
                setattr(parent, name, fuse_conv_bn_eval(layer.float(), norm.float()).to(dtype))
                setattr(parent, next_name, getattr(norm, "act", nn.Identity()))  # timm's have one
    return network
