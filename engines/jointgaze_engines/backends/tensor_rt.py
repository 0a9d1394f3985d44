"""TensorRT: ONNX to a strongly typed engine whose backbones run in fp16."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from jointgaze_engines.backends.base import Array, Engine, Graph
from jointgaze_engines.backends.compiled import CompiledBackend
from jointgaze_engines.backends.export import export_onnx
from jointgaze_engines.backends.pytorch import heatmap_kernel
from jointgaze_engines.errors import EngineError

# Both have the same API. The RTX one builds without a GPU, and compiles for the card on loading.
PACKAGE = next((name for name in ("tensorrt", "tensorrt_rtx") if find_spec(name)), None)
if PACKAGE is None:
    raise EngineError("TensorRT is not installed: install the `tensorrt` or `tensorrt-rtx` extra")
trt: Any = import_module(PACKAGE)
LOGGER = trt.Logger(trt.Logger.ERROR)


class TensorRTEngine:
    """Runs on PyTorch's current stream and in its memory, so a CUDA graph can capture it.

    Each set of input shapes has its own context, since a captured context must not change.
    They share their working memory, so calls must not overlap; `CudaInference` sees to that.
    """

    def __init__(self, path: Path) -> None:
        self._runtime = trt.Runtime(LOGGER)
        self._engine = self._runtime.deserialize_cuda_engine(path.read_bytes())
        if self._engine is None:
            raise EngineError(f"TensorRT cannot load {path}")
        self._contexts: dict[tuple[torch.Size, ...], Any] = {}
        size = self._engine.device_memory_size_v2
        self._memory = torch.empty(size, dtype=torch.uint8, device="cuda")
        self._inputs: dict[str, int] = {}
        self._outputs: dict[str, torch.dtype] = {}
        for name in map(self._engine.get_tensor_name, range(self._engine.num_io_tensors)):
            if self._engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT:
                self._inputs[name] = int(name.removeprefix("input"))
            else:
                dtype = np.dtype(trt.nptype(self._engine.get_tensor_dtype(name)))
                self._outputs[name] = getattr(torch, dtype.name)

    def __call__(self, *inputs: Array) -> list[Array]:
        tensors = {
            name: torch.as_tensor(inputs[number], device="cuda").contiguous()
            for name, number in self._inputs.items()
        }
        shapes = tuple(tensor.shape for tensor in tensors.values())
        if shapes not in self._contexts:
            self._contexts[shapes] = self._context(shapes)
        context = self._contexts[shapes]
        outputs = {
            name: torch.empty(tuple(context.get_tensor_shape(name)), dtype=dtype, device="cuda")
            for name, dtype in self._outputs.items()
        }
        for name, tensor in (tensors | outputs).items():
            context.set_tensor_address(name, tensor.data_ptr())
        if not context.execute_async_v3(torch.cuda.current_stream().cuda_stream):
            raise EngineError("TensorRT failed to run an engine")
        return list(outputs.values())

    def _context(self, shapes: tuple[torch.Size, ...]) -> Any:
        strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        context = self._engine.create_execution_context(strategy)
        if context is None:
            raise EngineError("TensorRT cannot run an engine on this GPU")
        for name, shape in zip(self._inputs, shapes, strict=True):
            if not context.set_input_shape(name, tuple(shape)):
                raise EngineError(f"TensorRT refuses the shape {tuple(shape)} for {name}")
        context.set_device_memory(self._memory.data_ptr(), len(self._memory))
        return context


class TensorRT(CompiledBackend):
    suffix = ".engine"

    def toolchain(self) -> str:
        card = "any GPU" if PACKAGE == "tensorrt_rtx" else _card()
        return f"{PACKAGE} {trt.__version__} for {card}"

    def compile(self, graph: Graph) -> bytes:
        builder = trt.Builder(LOGGER)
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = trt.OnnxParser(network, LOGGER)
        model = export_onnx(graph, self.reference, for_gpu=True)
        if not parser.parse(model):
            raise EngineError(
                f"TensorRT cannot parse the {graph.name} network: {parser.get_error(0)}"
            )
        config = builder.create_builder_config()
        profile = builder.create_optimization_profile()
        for tensor in map(network.get_input, range(network.num_inputs)):
            least, usual, most = (list(tensor.shape) for _ in range(3))
            for index, axis in graph.axes(int(tensor.name.removeprefix("input")), True).items():
                least[index], usual[index], most[index] = axis.least, axis.usual, axis.most
            profile.set_shape(tensor.name, least, usual, most)
        config.add_optimization_profile(profile)
        plan = builder.build_serialized_network(network, config)
        if plan is None:
            raise EngineError(f"TensorRT cannot build the {graph.name} network")
        return bytes(plan)

    def open(self, graph: Graph, path: Path) -> Engine:
        return TensorRTEngine(path)

    def engine(self, graph: Graph) -> Engine:
        _card()
        if graph.name != "heatmap":
            return super().engine(graph)
        return heatmap_kernel(graph, self.reference)


def _card() -> str:
    if not torch.cuda.is_available():
        raise EngineError("PyTorch finds no CUDA GPU")
    return f"{torch.cuda.get_device_name()} {torch.cuda.get_device_capability()}"
