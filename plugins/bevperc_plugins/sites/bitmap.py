"""A set of keys as one bit for each place of the grid, with a running count of the bits.

A key's row is the number of bits up to its own, so rows come in the order of the keys, with no sort.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from bevperc_plugins.sites import Triple
from bevperc_plugins.threads import WIDE_BLOCK, grid_of, thread_index


class Bitmap(NamedTuple):
    bits: Tensor  # int32 words.
    counts: Tensor  # The bits that are set in each word and in all before it.

    @property
    def total(self) -> Tensor:
        return self.counts[-1:]


def no_bits(shape: Triple, device: torch.device) -> Tensor:
    places = math.prod(side + 2 for side in shape)
    return torch.zeros(triton.cdiv(places, 32), dtype=torch.int32, device=device)


def counted(bits: Tensor) -> Bitmap:
    counts = torch.empty_like(bits)
    count_kernel[grid_of(len(bits), WIDE_BLOCK)](counts, bits, len(bits))
    return Bitmap(bits, counts.cumsum(0, dtype=torch.int32))


@triton.jit
def count_kernel(counts: tl.tensor, bits: tl.tensor, WORDS: tl.constexpr) -> None:
    word = thread_index(WIDE_BLOCK)
    tl.store(counts + word, _bits_set(tl.load(bits + word, word < WORDS, 0)), word < WORDS)


@triton.jit
def _bits_set(word: tl.tensor) -> tl.tensor:
    """Sums pairs, then nibbles, then bytes. Triton's interpreter has no population count."""
    word = word.to(tl.uint32, bitcast=True)
    word -= (word >> 1) & 0x55555555
    word = (word & 0x33333333) + ((word >> 2) & 0x33333333)
    return ((((word + (word >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24).to(tl.int32)


@triton.jit
def encode(x: tl.tensor, y: tl.tensor, z: tl.tensor, SHAPE: tl.constexpr) -> tl.tensor:
    return ((x + 1) * (SHAPE[1] + 2) + y + 1) * (SHAPE[2] + 2) + z + 1


@triton.jit
def decode(key: tl.tensor, SHAPE: tl.constexpr):  # type: ignore[no-untyped-def]
    column = key // (SHAPE[2] + 2)
    return column // (SHAPE[1] + 2) - 1, column % (SHAPE[1] + 2) - 1, key % (SHAPE[2] + 2) - 1


@triton.jit
def mark(bits: tl.tensor, key: tl.tensor, mask: tl.tensor) -> None:
    tl.atomic_or(bits + (key >> 5), 1 << (key & 31), mask, sem="relaxed")


@triton.jit
def row_of(bits: tl.tensor, counts: tl.tensor, key: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """From 1, and 0 for a key that is absent or masked."""
    word = tl.load(bits + (key >> 5), mask, 0).to(tl.uint32, bitcast=True)
    own_and_later = word >> (key & 31).to(tl.uint32)
    present = (own_and_later & 1) == 1
    return tl.where(present, tl.load(counts + (key >> 5), present, 0) - _bits_set(own_and_later) + 1, 0)
