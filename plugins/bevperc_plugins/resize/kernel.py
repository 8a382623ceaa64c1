"""One pass of the resize on the GPU: each program owns a run of output bytes."""

import triton
import triton.language as tl
from torch import Tensor

from bevperc_plugins.resize import reference

FRACTION_BITS = tl.constexpr(reference.FRACTION_BITS)
HALF = tl.constexpr(2 ** (reference.FRACTION_BITS - 1))
BLOCK = 512  # Four bytes a thread: one 32-bit store.


@triton.jit
def resample_kernel(
    output: tl.tensor,
    pixels: tl.tensor,
    starts: tl.tensor,
    weights: tl.tensor,
    SOURCE_LENGTH: tl.constexpr,
    LENGTH: tl.constexpr,
    INNER: tl.constexpr,
    TAPS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    outer = tl.program_id(0).to(tl.int64)
    offset = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = offset < LENGTH * INNER
    position = offset // INNER
    first = pixels + outer * SOURCE_LENGTH * INNER + tl.load(starts + position, inside, 0) * INNER + offset % INNER
    total = tl.full((BLOCK,), HALF, tl.int32)
    for tap in tl.static_range(TAPS):
        weight = tl.load(weights + position * TAPS + tap, inside, 0)
        total += tl.load(first + tap * INNER, inside, 0).to(tl.int32) * weight
    value = tl.minimum(tl.maximum(total >> FRACTION_BITS, 0), 255)
    tl.store(output + outer * LENGTH * INNER + offset, value.to(tl.uint8), inside)


def resample(pixels: Tensor, starts: Tensor, weights: Tensor) -> Tensor:
    outer, source_length, inner = pixels.shape
    length, taps = weights.shape
    output = pixels.new_empty(outer, length, inner)
    resample_kernel[(outer, triton.cdiv(length * inner, BLOCK))](
        output,
        pixels.contiguous(),
        starts,
        weights,
        SOURCE_LENGTH=source_length,
        LENGTH=length,
        INNER=inner,
        TAPS=taps,
        BLOCK=BLOCK,
    )
    return output
