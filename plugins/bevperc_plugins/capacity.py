"""Tensors with a capacity and a count. A GPU works on the capacity; the CPU path follows the count."""

import math
import mmap
import sys
from contextlib import suppress

import torch
from torch import Tensor

from bevperc_plugins.dispatch import implementation_for

POPULATE_WRITE = 23  # Linux's advice, since 5.14.


def working_rows(count: Tensor, capacity: int) -> int:
    """How many rows to work on, when only the first `count` matter. Never zero."""
    return min(max(int(count), 1), capacity) if implementation_for(count.device) == "cpu" else capacity


def pad_rows(rows: Tensor, capacity: int) -> Tensor:
    """Back to the fixed shape, with zeros."""
    if len(rows) == capacity:
        return rows
    padded = untouched_zeros((capacity, *rows.shape[1:]), rows.dtype, len(rows))
    padded[: len(rows)] = rows
    return padded


def untouched_zeros(shape: tuple[int, ...], dtype: torch.dtype, used_rows: int) -> Tensor:
    """Host zeros of which only the first `used_rows` cost time or memory, unlike `torch.zeros`."""
    pages = mmap.mmap(-1, math.prod(shape) * dtype.itemsize, access=mmap.ACCESS_COPY)
    if sys.platform == "linux":
        with suppress(OSError):  # Twice as fast as a fault for each page.
            pages.madvise(POPULATE_WRITE, 0, len(pages) // shape[0] * used_rows)
    return torch.frombuffer(pages, dtype=dtype).view(shape)
