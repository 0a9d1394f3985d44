"""Saves and loads trained networks: one safetensors file each, in half precision where large."""

from pathlib import Path
from typing import TypeVar

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from jointgaze_engines.errors import EngineError
from jointgaze_engines.networks.attention import Attention
from jointgaze_engines.networks.detector import Detector
from jointgaze_engines.networks.person import Person
from jointgaze_engines.networks.scene import SceneBackbone
from jointgaze_engines.spec import weights_file

FORMAT = "1"
NAMES: dict[type[nn.Module], str] = {
    Detector: "detector",
    Person: "person",
    SceneBackbone: "backbone",
    Attention: "attention",
}

Network = TypeVar("Network", bound=nn.Module)


def save(network: nn.Module, folder: Path) -> None:
    # Vectors stay whole: a batch norm's variance can be too small for half precision.
    tensors = {
        key: (value.half() if value.ndim > 1 else value).cpu().contiguous()
        for key, value in network.state_dict().items()
    }
    save_file(tensors, weights_file(folder, NAMES[type(network)]), {"format": FORMAT})


def load(kind: type[Network], folder: Path) -> Network:
    """The trained network, ready for inference."""
    return restore(kind(), folder).eval().requires_grad_(False)


def restore(network: Network, folder: Path) -> Network:
    """Fill the network from its file. Every key must match."""
    path = weights_file(folder, NAMES[type(network)])
    try:
        with safe_open(path, "pt") as file:
            found = (file.metadata() or {}).get("format")
        if found != FORMAT:
            raise EngineError(f"{path} has weights format {found}; this release reads {FORMAT}")
        network.load_state_dict(load_file(path))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise EngineError(f"cannot load {path}: {error}") from error
    return network
