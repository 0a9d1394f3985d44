"""Building blocks that several networks share."""

from itertools import pairwise
from typing import Any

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
        """With `pretrained`, ImageNet's weights come from the hub."""
        super().__init__()
        source: Any = timm.create_model(MOBILENET, pretrained=pretrained)
        self.normalise = Normalise()
        self.stem = nn.Sequential(source.conv_stem, source.bn1, source.blocks[0])
        self.stages = nn.ModuleList(source.blocks[1:4])

    def forward(self, bgr: Tensor) -> list[Tensor]:
        x = self.normalise(bgr)
        if self.training:
            x = x.contiguous(memory_format=torch.channels_last)
        features = [self.stem(x)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return features[1:]


class Layer(nn.Module):
    """A transformer encoder layer. PyTorch's own freezes the number of tokens when traced."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.head_width = heads, width // heads
        self.qkv = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)
        self.feed = mlp(width, 2 * width, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def forward(self, tokens: Tensor, present: Tensor) -> Tensor:
        split = self.qkv(tokens).reshape(tokens.shape[0], -1, 3 * self.heads, self.head_width)
        query, key, value = split.transpose(1, 2).split(self.heads, dim=1)
        scores = query @ key.transpose(-1, -2) * self.head_width**-0.5
        weights = (scores + (present[:, None, None] - 1) * 1e4).softmax(-1)
        tokens = self.norms[0](tokens + self.merge((weights @ value).transpose(1, 2).flatten(2)))
        return self.norms[1](tokens + self.feed(tokens))


def conv_block(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2, bias=False),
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
