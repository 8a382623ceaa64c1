"""The GPU path: one program per cell, which walks that cell's run of points."""

import triton
import triton.language as tl
from torch import Tensor

# Most cells have a few points or none. On an H100, four warps with 16 points took six times as long.
POINT_BLOCK, WARPS = 8, 1
WIDEST_CHANNEL_BLOCK = 128  # Any wider, and one warp's registers could not hold the sums.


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
    channel = tl.program_id(1) * CHANNEL_BLOCK + tl.arange(0, CHANNEL_BLOCK)[None, :]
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
    block = min(triton.next_power_of_2(channels), WIDEST_CHANNEL_BLOCK)
    pool_kernel[cells, triton.cdiv(channels, block)](
        output, context, depth, order, ends, depth.shape[1], channels, block, POINT_BLOCK, num_warps=WARPS
    )
