"""Prints the operators of each network that Torch-TensorRT cannot convert. It needs no GPU.

A program of its own, since the package imports only if PyTorch claims to have a card.
"""

import json
from types import SimpleNamespace
from unittest import mock

import torch

card = SimpleNamespace(major=8, minor=6, name="none")
with mock.patch.multiple(
    torch.cuda,
    current_device=lambda: 0,
    get_device_capability=lambda *_: (8, 6),
    get_device_properties=lambda *_: card,
):
    from torch_tensorrt.dynamo import CompilationSettings
    from torch_tensorrt.dynamo.conversion import DYNAMO_CONVERTERS
    from torch_tensorrt.dynamo.lowering import get_decompositions, post_lowering

    from jointgaze_engines import spec
    from jointgaze_engines.backends.base import GRAPHS
    from jointgaze_engines.backends.pytorch import TorchTensorRT

    backend, settings, missing = TorchTensorRT(spec.Setup(), None), CompilationSettings(), {}
    DYNAMO_CONVERTERS.set_compilation_settings(settings)
    for graph in GRAPHS:
        inputs = tuple(map(torch.from_numpy, backend.reference.examples[0][graph.name][0]))
        program = torch.export.export(backend.module(graph), inputs)
        lowered = post_lowering(program.run_decompositions(get_decompositions()).module(), settings)
        calls = [node for node in lowered.graph.nodes if node.op == "call_function"]
        missing[graph.name] = sorted({str(n.target) for n in calls if n not in DYNAMO_CONVERTERS})
print(json.dumps(missing))
