"""ONNX Runtime: the compiled back end for CPUs."""

import logging
import os
import pickle
import subprocess
import sys
from pathlib import Path

import onnxruntime

from jointgaze_engines.backends.base import Array, Engine, Graph, usable_cores
from jointgaze_engines.backends.compiled import CompiledBackend

log = logging.getLogger(__name__)

BUILD = """
import pickle, sys, torch
from jointgaze_engines.backends.base import GRAPHS

backend = pickle.load(sys.stdin.buffer)
for graph in GRAPHS:
    backend.engine(graph)
"""


class OnnxRuntimeEngine:
    def __init__(self, path: Path, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Stages run side by side, so a thread that spins takes a core from another stage.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        # Export drops inputs that a graph does not use, so go by the number in each name.
        self._inputs = {
            x.name: int(x.name.removeprefix("input")) for x in self._session.get_inputs()
        }

    def __call__(self, *inputs: Array) -> list[Array]:
        return self._session.run(None, {name: inputs[i] for name, i in self._inputs.items()})


class OnnxRuntime(CompiledBackend):
    suffix = ".onnx"

    def toolchain(self) -> str:
        return f"onnxruntime {onnxruntime.__version__}"

    def prepare(self) -> None:
        """Compile in a child, or PyTorch would hold most of a gigabyte for as long as a run lasts.

        Whatever the child fails at is then tried here, where the error can be raised.
        """
        if "torch" not in sys.modules:
            log.info("compiling the networks, once")
            subprocess.run(
                [sys.executable, "-P", "-c", BUILD],
                input=pickle.dumps(self),
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                capture_output=True,
            )

    def compile(self, graph: Graph) -> bytes:
        from jointgaze_engines.backends.export import export_onnx  # loads PyTorch

        return export_onnx(graph, self.reference)

    def open(self, graph: Graph, path: Path) -> Engine:
        # Light networks that run side by side lose more to switching than they gain from threads.
        light = graph.name != "scene" and not self.setup.tier.vit_everywhere
        cores = self.setup.cores or usable_cores()
        return OnnxRuntimeEngine(
            path, max(1, cores // 2) if light and self.setup.side_by_side else cores
        )
