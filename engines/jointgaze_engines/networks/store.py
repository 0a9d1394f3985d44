"""Saves and loads trained networks: one safetensors file each, in half precision where large."""

from pathlib import Path
from typing import TypeVar

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from jointgaze_engines import spec
from jointgaze_engines.errors import EngineError
from jointgaze_engines.networks.attention import Attention
from jointgaze_engines.networks.detector import Detector
from jointgaze_engines.networks.dino import Dino, create_vit
from jointgaze_engines.networks.person import Person
from jointgaze_engines.networks.scene import Scene

FORMAT = "2"

Network = TypeVar("Network", Detector, Person, Scene, Attention)


def save(network: Network, folder: Path) -> None:
    # Vectors stay whole: a batch norm's variance can be too small for half precision.
    tensors = {
        key: (value.half() if value.ndim > 1 else value).cpu().contiguous()
        for key, value in own_state(network).items()
    }
    save_file(tensors, _file(network, folder), {"format": FORMAT})


def load(kind: type[Network], folder: Path, tier: spec.Tier) -> Network:
    """The trained network, ready for inference."""
    network = restore(kind(tier), folder).eval().requires_grad_(False)
    for dino in dinos(network):
        dino.merge()
    return network


def restore(network: Network, folder: Path) -> Network:
    """Fill the network from its file. Every key must match."""
    path = _file(network, folder)
    try:
        with safe_open(path, "pt") as file:
            found = (file.metadata() or {}).get("format")
        if found != FORMAT:
            raise EngineError(f"{path} has weights format {found}; this release reads {FORMAT}")
        load_own_state(fill_dinos(network), load_file(path))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise EngineError(f"cannot load {path}: {error}") from error
    return network


def own_state(network: nn.Module) -> dict[str, Tensor]:
    """All but DINOv2's frozen weights."""
    return {key: value for key, value in network.state_dict().items() if ".vit." not in key}


def load_own_state(network: nn.Module, state: dict[str, Tensor]) -> None:
    frozen = {key: value for key, value in network.state_dict().items() if ".vit." in key}
    network.load_state_dict(frozen | state)


def dinos(network: nn.Module) -> list[Dino]:
    return [module for module in network.modules() if isinstance(module, Dino)]


def fill_dinos(network: Network) -> Network:
    """DINOv2-small is in the package. The larger sizes come from the hub."""
    for dino in dinos(network):
        state = unpack(load_file(spec.SHIPPED_VIT)) if dino.size == "small" else _download(dino)
        dino.vit.load_state_dict(state, assign=True)
        dino.vit.requires_grad_(False)
    return network


def unpack(packed: dict[str, Tensor]) -> dict[str, Tensor]:
    """The package keeps DINOv2's matrices as bytes, with a scale for each row."""
    return {
        key: value * packed.get(f"{key}.scale", 1.0)
        for key, value in packed.items()
        if not key.endswith(".scale")
    }


def _download(dino: Dino) -> dict[str, Tensor]:
    try:
        return create_vit(dino.size, dino.side, pretrained=True).state_dict()
    except Exception as error:  # the hub's client raises several libraries' kinds
        cause = str(error).strip().partition("\n")[0]
        raise EngineError(f"cannot get DINOv2-{dino.size} from huggingface.co: {cause}") from error


def _file(network: Network, folder: Path) -> Path:
    return spec.weights_file(folder, type(network).__name__.lower(), network.tier)
