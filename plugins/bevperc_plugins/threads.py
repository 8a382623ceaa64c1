"""For the kernels that give each element a thread of its own."""

import triton
import triton.language as tl

# Elements to a program, as timed on an H100.
BLOCK = tl.constexpr(256)  # Where a thread waits on atomics or on a chain of loads.
WIDE_BLOCK = tl.constexpr(1024)  # Where it does little but write a table.


def grid_of(elements: int, block: tl.constexpr = BLOCK) -> tuple[int]:
    return (triton.cdiv(elements, block.value),)


@triton.jit
def thread_index(BLOCK: tl.constexpr) -> tl.tensor:
    return tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
