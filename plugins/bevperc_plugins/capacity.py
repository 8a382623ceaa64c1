"""Tensors with a capacity and a count. A GPU works on the capacity; the CPU path follows the count."""

import math
import mmap

import torch
from torch import Tensor

from bevperc_plugins.dispatch import implementation_for


def working_rows(count: Tensor, capacity: int) -> int:
    """How many rows to work on, when only the first `count` matter. Never zero."""
    return min(max(int(count), 1), capacity) if implementation_for(count.device) == "cpu" else capacity


def pad_rows(rows: Tensor, capacity: int) -> Tensor:
    """Back to the fixed shape, with zeros."""
    if len(rows) == capacity:
        return rows
    padded = untouched_zeros((capacity, *rows.shape[1:]), rows.dtype)
    padded[: len(rows)] = rows
    return padded


def untouched_zeros(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Host zeros that cost neither time nor memory until they are written, unlike `torch.zeros`."""
    pages = mmap.mmap(-1, math.prod(shape) * dtype.itemsize, access=mmap.ACCESS_COPY)
    return torch.frombuffer(pages, dtype=dtype).view(shape)
