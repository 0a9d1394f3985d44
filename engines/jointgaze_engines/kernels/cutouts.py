"""Cuts parts of pictures on the GPU, as `pictures.Pyramid` does on the host."""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from jointgaze_engines.pictures import BORDER_BGR, Cutouts

BLOCK = 128  # pixels for each program
COLUMNS = 8


def table(cutouts: Cutouts, addresses: list[int]) -> np.ndarray:
    """A row for each part: its picture's address, width and height; the side of the blocks that
    the nearest halving averages; and its corner and step in those blocks."""
    rows = np.zeros((len(addresses), COLUMNS))  # doubles hold a 48-bit address exactly
    rows[:, 0] = addresses
    whole = rows[:, 1:3]
    whole[:] = [(picture.width, picture.height) for picture in cutouts.pictures]
    span = whole if cutouts.squares is None else cutouts.squares[:, 2:]
    if cutouts.squares is not None:
        rows[:, 4:6] = cutouts.squares[:, :2] - span / 2
    rows[:, 6:] = span / cutouts.size
    shrink = np.minimum(rows[:, 6:], whole).min(1)
    rows[:, 3] = np.exp2(np.floor(np.log2(np.maximum(shrink, 1))))
    if cutouts.squares is None:  # a halving leaves out an odd row or column
        rows[:, 6:] = (whole - whole % rows[:, 3:4]) / cutouts.size
    rows[:, 4:] /= rows[:, 3:4]
    return rows


def cut(rows: Tensor, size: tuple[int, int], whole: bool) -> Tensor:
    """The (N, height, width, 3) bytes for a `table`. Its pictures must be contiguous."""
    width, height = size
    out = torch.empty((len(rows), height, width, 3), dtype=torch.uint8, device=rows.device)
    sample[triton.cdiv(width * height, BLOCK), len(rows)](
        rows, out, width, height, *BORDER_BGR, WHOLE=whole, COLUMNS=COLUMNS, BLOCK=BLOCK
    )
    return out


@triton.jit
def sample(  # type: ignore[no-untyped-def]  # Triton reads annotations as kernel types
    rows, out, out_width, out_height, blue, green, red,
    WHOLE: tl.constexpr, COLUMNS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    row = rows + tl.program_id(1) * COLUMNS
    picture = tl.load(row).to(tl.int64).to(tl.pointer_type(tl.uint8))
    stride, side = tl.load(row + 1).to(tl.int32), tl.load(row + 3).to(tl.int32)
    width, height = stride // side, tl.load(row + 2).to(tl.int32) // side
    pixel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    channel = tl.arange(0, 4)[None, :]
    wanted = (pixel < out_width * out_height) & (channel < 3)
    border = tl.where(channel == 0, blue, tl.where(channel == 1, green, red)).to(tl.float32)

    x = (tl.load(row + 4) + (pixel % out_width + 0.5) * tl.load(row + 6) - 0.5).to(tl.float32)
    y = (tl.load(row + 5) + (pixel // out_width + 0.5) * tl.load(row + 7) - 0.5).to(tl.float32)
    if WHOLE:
        x = tl.minimum(tl.maximum(x, 0.0), width - 1.0)
        y = tl.minimum(tl.maximum(y, 0.0), height - 1.0)
    total = tl.zeros((BLOCK, 4), tl.float32)
    for corner in tl.static_range(4):
        u, v = tl.floor(x) + corner % 2, tl.floor(y) + corner // 2
        inside = (u >= 0) & (u < width) & (v >= 0) & (v < height)
        first = picture + (v.to(tl.int32) * stride + u.to(tl.int32)) * side * 3 + channel
        block = tl.zeros((BLOCK, 4), tl.float32)
        step = 0
        while step < side * side:
            place = first + (step // side * stride + step % side) * 3
            block += tl.load(place, wanted & inside, 0).to(tl.float32)
            step += 1
        weight = (1 - tl.abs(x - u)) * (1 - tl.abs(y - v))
        total += weight * tl.where(inside, block / (side * side), border)
    first_pixel = tl.program_id(1) * out_width * out_height
    tl.store(out + (first_pixel + pixel) * 3 + channel, (total + 0.5).to(tl.uint8), wanted)
