"""The GPU path, an implicit GEMM: each program gathers and multiplies for one tile of the output.

Taps and input channels are one flat axis, the depth. A single loop over it is what Triton can pipeline.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

SMALLEST_BLOCK = 16  # Of a `tl.dot`.
WIDEST_OUTPUT_BLOCK = 128


class Tile(NamedTuple):
    rows: int
    depth: int
    stages: int
    warps: int = 4


def choose_tile(inputs: int, output_block: int, dtype: torch.dtype) -> Tile:
    """The fp16 tiles are the fastest on an H100. Each also fits the 99 KB of shared memory of sm_86, 89 and 120."""
    if inputs <= 16 and output_block <= 32:
        return Tile(rows=128, depth=16, stages=2)
    if dtype == torch.float32:  # Without tensor cores, a thread's registers hold at most 32 sums.
        return Tile(rows=64, depth=16, stages=3, warps=8 if output_block == WIDEST_OUTPUT_BLOCK else 4)
    return Tile(rows=64, depth=64, stages=5) if inputs >= 64 else Tile(rows=64, depth=32, stages=3)


@triton.jit
def convolve_kernel(
    output: tl.tensor,
    features: tl.tensor,
    neighbours: tl.tensor,
    count: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor,
    ROWS: tl.constexpr,
    TAPS: tl.constexpr,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    TAP_DEPTH: tl.constexpr,
    ROW_BLOCK: tl.constexpr,
    DEPTH_BLOCK: tl.constexpr,
    OUTPUT_BLOCK: tl.constexpr,
) -> None:
    first_row = tl.program_id(0) * ROW_BLOCK
    row = first_row + tl.arange(0, ROW_BLOCK)[:, None]
    column = tl.program_id(1) * OUTPUT_BLOCK + tl.arange(0, OUTPUT_BLOCK)[None, :]
    place, sites = row * OUTPUTS + column, tl.load(count)
    if first_row <= sites:
        is_site = (row > 0) & (row <= sites)
        sums = tl.zeros((ROW_BLOCK, OUTPUT_BLOCK), tl.float32)
        for first in range(0, TAPS * TAP_DEPTH, DEPTH_BLOCK):
            depth = first + tl.arange(0, DEPTH_BLOCK)
            tap, channel = depth // TAP_DEPTH, depth % TAP_DEPTH
            if TAP_DEPTH == INPUTS:
                weight_row, exists = depth, depth < TAPS * INPUTS
            else:
                weight_row, exists = tap * INPUTS + channel, channel < INPUTS
            if TAP_DEPTH % DEPTH_BLOCK == 0:  # The block lies within one tap, so a row is read in whole vectors.
                source = tl.load(neighbours + row * TAPS + first // TAP_DEPTH, is_site, 0)
            else:
                source = tl.load(neighbours + row * TAPS + tap[None, :], is_site & exists[None, :], 0)
            present = source > 0 if TAP_DEPTH == INPUTS else (source > 0) & exists[None, :]
            values = tl.load(features + source * INPUTS + channel[None, :], present, 0.0)
            in_weight = exists[:, None] & (column < OUTPUTS)
            weights = tl.load(weight + weight_row[:, None] * OUTPUTS + column, in_weight, 0.0)
            sums = tl.dot(values, weights, sums, input_precision="ieee")

        live = is_site & (column < OUTPUTS)
        sums += tl.load(bias + column, column < OUTPUTS, 0.0).to(tl.float32)
        if residual is not None:
            sums += tl.load(residual + place, live, 0.0).to(tl.float32)
        # Written so that NaN stays NaN, for the runtime to report.
        tl.store(output + place, tl.where(~live | (sums < 0), 0.0, sums), (row < ROWS) & (column < OUTPUTS))
    else:
        tl.store(output + place, 0.0, (row < ROWS) & (column < OUTPUTS))


def launch(
    output: Tensor,
    features: Tensor,
    neighbours: Tensor,
    count: Tensor,
    weight: Tensor,
    bias: Tensor,
    residual: Tensor | None = None,
) -> None:
    taps, inputs, outputs = weight.shape
    output_block = min(max(triton.next_power_of_2(outputs), SMALLEST_BLOCK), WIDEST_OUTPUT_BLOCK)
    tile = choose_tile(inputs, output_block, features.dtype)
    # A block that spans taps gathers value by value, up to ten times slower. Only the narrowest inputs share one.
    tap_depth = inputs if inputs < SMALLEST_BLOCK else triton.cdiv(inputs, tile.depth) * tile.depth
    convolve_kernel[triton.cdiv(len(output), tile.rows), triton.cdiv(outputs, output_block)](
        *(output, features, neighbours, count, weight, bias, residual),
        ROWS=len(output),
        TAPS=taps,
        INPUTS=inputs,
        OUTPUTS=outputs,
        TAP_DEPTH=tap_depth,
        ROW_BLOCK=tile.rows,
        DEPTH_BLOCK=tile.depth,
        OUTPUT_BLOCK=output_block,
        num_warps=tile.warps,
        num_stages=tile.stages,
    )
