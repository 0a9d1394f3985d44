"""PJAT's pixelwise MLP and the fusion, as one Triton kernel."""

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from jointgaze_engines.networks import pjat

BLOCK = 128  # cells for each program


@triton.jit
def fused_heatmap(  # type: ignore[no-untyped-def]  # Triton reads annotations as kernel types
    joint, h_at, scene, h_f,
    token_weight, token_bias, located, hidden_weight, hidden_bias, output_weight, output_bias, w_ja,
    CELLS: tl.constexpr, WIDTH: tl.constexpr, SCENES: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    picture = tl.program_id(1)
    cells = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    units = tl.arange(0, WIDTH)
    transposed = units[None, :] * WIDTH + units[:, None]

    token = tl.load(joint + picture * WIDTH + units)
    shared = tl.sum(token[:, None] * tl.load(token_weight + transposed), 0)
    shared += tl.load(token_bias + units)
    x = tl.maximum(tl.load(located + cells[:, None] * WIDTH + units[None, :]) + shared[None, :], 0)
    x = tl.dot(x, tl.load(hidden_weight + transposed), input_precision="ieee")
    x = tl.maximum(x + tl.load(hidden_bias + units)[None, :], 0)
    h_ja = tl.sigmoid(tl.sum(x * tl.load(output_weight + units)[None, :], 1) + tl.load(output_bias))

    kinds = tl.arange(0, SCENES)
    weight = tl.sum(tl.load(scene + picture * SCENES + kinds) * tl.load(w_ja + kinds), 0)
    cells += picture * CELLS
    tl.store(h_f + cells, weight * h_ja + (1 - weight) * tl.load(h_at + cells))


class FusedHeatmap(nn.Module):
    """Stands in for a trained `HeatmapHead`."""

    def __init__(self, head: pjat.HeatmapHead) -> None:
        super().__init__()
        constants = (
            head.from_token.weight, head.from_token.bias, head.locate(head.cells)[0],
            head.hidden.weight, head.hidden.bias, head.output.weight, head.output.bias,
            head.fusion.softmax(1)[:, 0],
        )  # fmt: skip
        for number, tensor in enumerate(constants):
            self.register_buffer(f"constant{number}", tensor.detach().contiguous())

    def forward(self, joint: Tensor, h_at: Tensor, scene: Tensor) -> Tensor:
        pictures, cells = h_at.shape
        h_f = torch.empty((pictures, cells), dtype=h_at.dtype, device=h_at.device)
        fused_heatmap[cells // BLOCK, pictures](
            joint.contiguous(), h_at.contiguous(), scene.contiguous(), h_f, *self.buffers(),
            CELLS=cells, WIDTH=pjat.WIDTH, SCENES=scene.shape[1], BLOCK=BLOCK,
        )  # fmt: skip
        return h_f
