"""The GPU path: one binary search for each thread. Rows past the count read no keys, so spare capacity is cheap."""

import triton
import triton.language as tl
from torch import Tensor

BLOCK = 256


@triton.jit
def lookup_kernel(
    output: tl.tensor,
    keys: tl.tensor,
    starts: tl.tensor,
    offsets: tl.tensor,
    SITES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    HEIGHT: tl.constexpr,
    HALVINGS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    search = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row = search // COLUMNS
    start = tl.load(starts + row - 1, (row > 0) & (row < ROWS), -1)
    wanted = start + tl.load(offsets + search % COLUMNS)
    position = tl.zeros((BLOCK,), tl.int32)  # How many keys are known to be lower.
    for halving in range(HALVINGS):
        further = position + (1 << (HALVINGS - 1 - halving))
        exists = (start >= 0) & (further <= SITES)
        position = tl.where(exists & (tl.load(keys + further - 1, exists, 0) < wanted), further, position)
    for step in range(HEIGHT):
        exists = (start >= 0) & (position < SITES)
        present = exists & (tl.load(keys + position, exists, 0) == wanted + step)
        position += present.to(tl.int32)
        tl.store(output + search * HEIGHT + step, tl.where(present, position, 0), row < ROWS)


def find_rows(keys: Tensor, starts: Tensor, offsets: Tensor, height: int) -> Tensor:
    output = keys.new_empty(1 + len(starts), len(offsets) * height)
    lookup_kernel[(triton.cdiv(len(output) * len(offsets), BLOCK),)](
        *(output, keys.contiguous(), starts.contiguous(), offsets.contiguous()),
        SITES=len(keys),
        ROWS=len(output),
        COLUMNS=len(offsets),
        HEIGHT=height,
        HALVINGS=len(keys).bit_length(),
        BLOCK=BLOCK,
    )
    return output
