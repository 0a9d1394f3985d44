"""Chooses a back end, and loads or builds every engine on it."""

import ctypes
import logging
import sys
from importlib import import_module
from pathlib import Path

from jointgaze_engines.backends.base import GRAPHS
from jointgaze_engines.backends.compiled import Backend, CompiledBackend
from jointgaze_engines.errors import EngineError
from jointgaze_engines.inference import Inference
from jointgaze_engines.spec import Setup

log = logging.getLogger(__name__)

# In order of preference: the module and class of each, and whether it needs a GPU.
BACKENDS = {
    "tensorrt": ("tensor_rt", "TensorRT", True),
    "torch (cuda)": ("pytorch", "TorchCuda", True),
    "torch-inductor": ("pytorch", "TorchInductor", True),
    "torch-tensorrt": ("pytorch", "TorchTensorRT", True),
    "onnxruntime": ("onnx_runtime", "OnnxRuntime", False),
    "torch (cpu)": ("pytorch", "TorchCpu", False),
}
ON_REQUEST = ("torch-inductor", "torch-tensorrt")  # they stop to compile at each new shape


def has_gpu() -> bool:
    """Ask the driver, since asking PyTorch would cost every CPU user seconds at each start."""
    try:
        return (
            ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1").cuInit(0) == 0
        )
    except OSError:
        return False


def load_engines(backend: str, setup: Setup, cache: Path) -> Inference:
    """Checked engines on this back end. Only `auto` goes on to the next when one fails."""
    *preferred, last = _candidates(backend)
    for name in preferred:
        try:
            return _load(name, setup, cache)
        except EngineError as error:
            log.warning("%s; trying the next", error)
    return _load(last, setup, cache)


def build_engines(backend: str, setup: Setup, cache: Path) -> list[Path]:
    """Compile ahead of time, and return the files."""
    if backend == "tensorrt" and not has_gpu():
        log.info("back end: tensorrt, with no GPU here, so each engine is checked on first use")
    else:
        backend = load_engines(backend, setup, cache).backend
    built = _backend(backend, setup, cache)
    return [built.build(graph) for graph in GRAPHS] if isinstance(built, CompiledBackend) else []


def _candidates(backend: str) -> list[str]:
    usable = [name for name, (*_, gpu) in BACKENDS.items() if not gpu or has_gpu()]
    if backend == "auto":
        return [name for name in usable if name not in ON_REQUEST]
    if named := [name for name in usable if name.split()[0] == backend]:
        return named[:1]
    if backend in BACKENDS:
        raise EngineError(f"back end {backend} needs an NVIDIA GPU, and none was found")
    raise EngineError(f"no back end is called {backend!r}")


def _backend(name: str, setup: Setup, cache: Path) -> Backend:
    module, kind, _ = BACKENDS[name]
    return getattr(import_module(f"{__package__}.{module}"), kind)(setup, cache)


def _load(name: str, setup: Setup, cache: Path) -> Inference:
    log.info("back end: %s", name)
    try:
        backend = _backend(name, setup, cache)
        engines = {graph.name: backend.engine(graph) for graph in GRAPHS}
        if not BACKENDS[name][2]:
            return Inference(name, setup, engines)
        from jointgaze_engines.backends.cuda import CudaInference  # loads PyTorch

        return CudaInference(name, setup, engines)
    except Exception as error:  # runtimes, drivers and compilers each raise their own kinds
        cause = str(error).strip().partition("\n")[0]
        raise EngineError(f"back end {name} cannot be used: {cause}") from error
