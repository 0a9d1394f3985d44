"""Exports a graph's PyTorch module to ONNX."""

import io
import warnings

import torch

from jointgaze_engines.backends.base import Graph
from jointgaze_engines.backends.reference import Reference

OPSET = 20


def export_onnx(graph: Graph, reference: Reference, for_gpu: bool = False) -> bytes:
    """For a GPU, the backbones are in half precision and the graph takes batches."""
    inputs = tuple(map(torch.from_numpy, reference.examples[0][graph.name][0]))
    names = [f"input{number}" for number in range(len(inputs))]
    dynamic = {
        name: {index: axis.name for index, axis in graph.axes(number, for_gpu).items()}
        for number, name in enumerate(names)
    }
    model = io.BytesIO()
    # The tracing exporter is nine times faster than the torch.export one, and users wait for
    # this on their first run. A shape that tracing froze fails `Reference.check`.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            reference.networks.module(graph.name, half=for_gpu),
            inputs,
            model,  # type: ignore[arg-type]
            input_names=names,
            dynamic_axes=dynamic,
            opset_version=OPSET,
            dynamo=False,
        )
    return model.getvalue()
