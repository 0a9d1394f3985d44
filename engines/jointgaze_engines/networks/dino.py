"""DINOv2, frozen, with small trained adapters (LoRA) on its later blocks."""

from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from jointgaze_engines import spec
from jointgaze_engines.networks.layers import Normalise

ADAPTED_BLOCKS = 8
RANK = 16


def create_vit(size: str, side: int, pretrained: bool = False) -> Any:
    """timm's DINOv2 for square pictures. With `pretrained`, its weights come from the hub."""
    name = f"vit_{size}_patch14_dinov2.lvd142m"
    return timm.create_model(name, pretrained=pretrained, img_size=side, drop_path_rate=0.1)


class Adapter(nn.Module):
    """A low-rank change to one linear layer, added to its output until it is merged."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.randn(RANK, layer.in_features) * layer.in_features**-0.5)
        self.up = nn.Parameter(torch.zeros(layer.out_features, RANK))
        self._hook = layer.register_forward_hook(self._add)

    def _add(self, _: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        low = functional.linear(inputs[0], self.down.to(output.dtype)).flatten(0, 1)
        return torch.addmm(output.flatten(0, 1), low, self.up.to(output.dtype).T).view_as(output)

    @torch.no_grad()
    def merge(self, layer: nn.Linear) -> None:
        layer.weight += self.up @ self.down
        self._hook.remove()


class Dino(nn.Module):
    """Gives (N, width, rows, columns) features. `store` fills `vit`, and never saves it."""

    def __init__(self, size: str, side: int, adapted_blocks: int = ADAPTED_BLOCKS) -> None:
        super().__init__()
        self.size, self.side, self._adapted_blocks = size, side, adapted_blocks
        self.normalise = Normalise()
        with torch.device("meta"):  # random values for 86 million weights take seconds
            self.vit = create_vit(size, side).requires_grad_(False)
        self.width: int = self.vit.embed_dim
        self.adapters = nn.ModuleList(map(Adapter, self._adapted()))

    def _adapted(self) -> list[nn.Linear]:
        blocks = self.vit.blocks[len(self.vit.blocks) - self._adapted_blocks :]
        return [layer for layer in blocks.modules() if isinstance(layer, nn.Linear)]

    def merge(self) -> None:
        """Fold the adapters into the weights, after which they cost nothing and cannot train."""
        for adapter, layer in zip(self.adapters, self._adapted(), strict=True):
            assert isinstance(adapter, Adapter)
            adapter.merge(layer)
        self.adapters = nn.ModuleList()

    def forward(self, bgr: Tensor, zoom: float | None = None) -> Tensor:
        """Take pictures `side` pixels square, or with a `zoom`, pictures of any shape."""
        vit, grid = self.vit, self.side // spec.PATCH
        with torch.autocast(bgr.device.type, enabled=False):
            image = self.normalise(bgr)
            places = vit.pos_embed[:, 1:].reshape(1, grid, grid, -1).permute(0, 3, 1, 2)
            if zoom is not None:
                image = functional.interpolate(image, scale_factor=zoom, mode="bilinear")
            patches = vit.patch_embed.proj(image.to(places.dtype))
            if zoom is not None:
                places = functional.interpolate(places, size=patches.shape[2:], mode="bilinear")
            tokens = (patches + places).flatten(2).transpose(1, 2)
            first = vit.cls_token + vit.pos_embed[:, :1] + torch.zeros_like(tokens[:, :1])
            tokens = vit.norm(vit.blocks(torch.cat([first, tokens], dim=1)))
        return tokens[:, 1:].transpose(1, 2).reshape_as(patches).to(image.dtype)
