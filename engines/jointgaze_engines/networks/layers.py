"""Building blocks that several networks share."""

from itertools import pairwise
from typing import Any, Self

import timm
import torch
from torch import Tensor, nn

MOBILENET = "mobilenetv4_conv_small.e2400_r224_in1k"


class Normalise(nn.Module):
    """Turns (N, H, W, 3) BGR bytes into the (N, 3, H, W) RGB that ImageNet backbones expect."""

    scale: Tensor
    shift: Tensor

    def __init__(self) -> None:
        super().__init__()
        mean = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
        deviation = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
        self.register_buffer("scale", 1 / (255 * deviation), persistent=False)
        self.register_buffer("shift", -mean / deviation, persistent=False)

    def forward(self, bgr: Tensor) -> Tensor:
        # Cast first: TensorRT accepts bytes only as a graph's input.
        blue, green, red = bgr.to(self.scale.dtype).permute(0, 3, 1, 2).split(1, dim=1)
        return torch.cat([red, green, blue], dim=1) * self.scale + self.shift


class MobileNet(nn.Module):
    """MobileNetV4-conv-small, giving features at strides 8, 16 and 32."""

    channels = (64, 96, 128)

    def __init__(self, pretrained: bool = False) -> None:
        super().__init__()
        source: Any = timm.create_model(MOBILENET, pretrained=pretrained)
        self.normalise = Normalise()
        self.stem = nn.Sequential(source.conv_stem, source.bn1, source.blocks[0])
        self.stages = nn.ModuleList(source.blocks[1:4])
        # The stem and the depthwise filters keep their ImageNet values: they hold few
        # parameters, and their gradients are half the cost of training on a CPU.
        self.stem.requires_grad_(False)
        for module in self.stages.modules():
            if isinstance(module, nn.Conv2d) and module.groups > 1:
                module.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.stem.eval()
        return self

    def forward(self, bgr: Tensor) -> list[Tensor]:
        x = self.normalise(bgr)
        if self.training:
            x = x.contiguous(memory_format=torch.channels_last)
        features = [self.stem(x)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return features[1:]


def conv_block(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def mlp(*widths: int) -> nn.Sequential:
    """Linear layers of these widths, with a ReLU between each two."""
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def cell_centres(side: int) -> Tensor:
    """The (x, y) in 0..1 of each cell of a square grid, row by row: (side * side, 2)."""
    steps = (torch.arange(side) + 0.5) / side
    return torch.cartesian_prod(steps, steps).flip(1)
