"""The GPU path: one program per cell, which walks that cell's run of points."""

import triton
import triton.language as tl
from torch import Tensor

POINT_BLOCK = 16  # The published grid has 19 points to an occupied cell, on average.
WARPS = 4  # With two, 80 channels spill registers.


@triton.jit
def pool_kernel(
    output: tl.tensor,
    context: tl.tensor,
    depth: tl.tensor,
    order: tl.tensor,
    ends: tl.tensor,
    BINS: tl.constexpr,
    CHANNELS: tl.constexpr,
    CHANNEL_BLOCK: tl.constexpr,
    POINT_BLOCK: tl.constexpr,
) -> None:
    cell = tl.program_id(0)
    start = tl.load(ends + cell - 1, cell > 0, 0)
    end = tl.load(ends + cell)
    channel = tl.arange(0, CHANNEL_BLOCK)[None, :]
    sums = tl.zeros((POINT_BLOCK, CHANNEL_BLOCK), tl.float32)
    while start < end:
        position = start + tl.arange(0, POINT_BLOCK)[:, None]
        point = tl.load(order + position, position < end, 0)
        weight = tl.load(depth + point, position < end, 0.0)
        row = context + (point // BINS).to(tl.int64) * CHANNELS
        values = tl.load(row + channel, (position < end) & (channel < CHANNELS), 0.0)
        sums += weight.to(tl.float32) * values.to(tl.float32)
        start += POINT_BLOCK
    tl.store(output + cell.to(tl.int64) * CHANNELS + channel, tl.sum(sums, 0, keep_dims=True), channel < CHANNELS)


def launch(output: Tensor, context: Tensor, depth: Tensor, order: Tensor, ends: Tensor) -> None:
    cells, channels = output.shape
    sizes = {"BINS": depth.shape[1], "CHANNELS": channels, "CHANNEL_BLOCK": triton.next_power_of_2(channels)}
    pool_kernel[(cells,)](output, context, depth, order, ends, **sizes, POINT_BLOCK=POINT_BLOCK, num_warps=WARPS)
