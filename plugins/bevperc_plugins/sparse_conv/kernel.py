"""The GPU path, an implicit GEMM: each program gathers and multiplies for one tile of the output."""

import triton
import triton.language as tl
from torch import Tensor

ROW_BLOCK = 64
SMALLEST_BLOCK = 16  # Of a `tl.dot`.
WIDEST_OUTPUT_BLOCK = 128
INPUT_BLOCK_BYTES = 64  # 32 halves or 16 floats.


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
    HAS_RESIDUAL: tl.constexpr,
    ROW_BLOCK: tl.constexpr,
    INPUT_BLOCK: tl.constexpr,
    OUTPUT_BLOCK: tl.constexpr,
) -> None:
    first_row = tl.program_id(0) * ROW_BLOCK
    row = first_row + tl.arange(0, ROW_BLOCK)
    column = tl.program_id(1) * OUTPUT_BLOCK + tl.arange(0, OUTPUT_BLOCK)[None, :]
    sites = tl.load(count)
    is_site = (row > 0) & (row <= sites)

    sums = tl.zeros((ROW_BLOCK, OUTPUT_BLOCK), tl.float32)
    if first_row <= sites:
        for tap in range(TAPS):
            source = tl.load(neighbours + row * TAPS + tap, is_site, 0)[:, None]
            for first_input in range(0, INPUTS, INPUT_BLOCK):
                channel = first_input + tl.arange(0, INPUT_BLOCK)
                present = (source > 0) & (channel[None, :] < INPUTS)
                values = tl.load(features + source * INPUTS + channel[None, :], present, 0.0)
                in_weight = (channel[:, None] < INPUTS) & (column < OUTPUTS)
                weights = tl.load(weight + (tap * INPUTS + channel[:, None]) * OUTPUTS + column, in_weight, 0.0)
                sums = tl.dot(values, weights, sums, input_precision="ieee")

    place = row[:, None] * OUTPUTS + column
    live = is_site[:, None] & (column < OUTPUTS)
    sums += tl.load(bias + column, column < OUTPUTS, 0.0).to(tl.float32)
    if HAS_RESIDUAL:
        sums += tl.load(residual + place, live, 0.0).to(tl.float32)
    # Written so that NaN stays NaN, for the runtime to report.
    tl.store(output + place, tl.where(~live | (sums < 0), 0.0, sums), (row[:, None] < ROWS) & (column < OUTPUTS))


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

    def block(size: int, largest: int) -> int:
        return min(max(triton.next_power_of_2(size), SMALLEST_BLOCK), largest)

    output_block = block(outputs, WIDEST_OUTPUT_BLOCK)
    convolve_kernel[(triton.cdiv(len(output), ROW_BLOCK), triton.cdiv(outputs, output_block))](
        *(output, features, neighbours, count, weight, bias, output if residual is None else residual),
        ROWS=len(output),
        TAPS=taps,
        INPUTS=inputs,
        OUTPUTS=outputs,
        HAS_RESIDUAL=residual is not None,
        ROW_BLOCK=ROW_BLOCK,
        INPUT_BLOCK=block(inputs, INPUT_BLOCK_BYTES // features.element_size()),
        OUTPUT_BLOCK=output_block,
        num_warps=8 if output_block == WIDEST_OUTPUT_BLOCK else 4,  # At most 32 sums a thread.
    )
