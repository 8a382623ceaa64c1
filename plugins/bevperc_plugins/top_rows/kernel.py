"""The GPU path: a score's place is the number of those that beat it. PyTorch selects and sorts in one block each."""

import torch
import triton
import triton.language as tl
from torch import Tensor

ROW_BLOCK = 8


@triton.jit
def _ordered(scores: tl.tensor, index: tl.tensor, SCORES: tl.constexpr) -> tl.tensor:
    """As integers in the same order. NaN then has a place too, so that every index is written."""
    bits = tl.load(scores + index, index < SCORES, 0.0).to(tl.int32, bitcast=True)
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


@triton.jit
def rank_kernel(
    output: tl.tensor,
    scores: tl.tensor,
    SCORES: tl.constexpr,
    COUNT: tl.constexpr,
    ROW_BLOCK: tl.constexpr,
    SCORE_BLOCK: tl.constexpr,
) -> None:
    row, other = tl.program_id(0) * ROW_BLOCK + tl.arange(0, ROW_BLOCK)[:, None], tl.arange(0, SCORE_BLOCK)[None, :]
    own, theirs = _ordered(scores, row, SCORES), _ordered(scores, other, SCORES)
    is_ahead = (other < SCORES) & ((theirs > own) | ((theirs == own) & (other < row)))
    place = tl.sum(is_ahead.to(tl.int32), 1, keep_dims=True)
    tl.store(output + place, row, (row < SCORES) & (place < COUNT))


def find_top_rows(scores: Tensor, count: int) -> Tensor:
    output, total = scores.new_empty(count, dtype=torch.int64), len(scores)
    rank_kernel[(triton.cdiv(total, ROW_BLOCK),)](
        output, scores.contiguous(), total, count, ROW_BLOCK, triton.next_power_of_2(total)
    )
    return output
