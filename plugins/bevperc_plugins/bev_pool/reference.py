"""The oracle for the other implementations, and the ONNX node's function body."""

import torch
from torch import Tensor

POINTS_AT_ONCE = 2**20  # Bounds the memory that the products take.


def pool(context: Tensor, depth: Tensor, order: Tensor, ends: Tensor) -> Tensor:
    # A position's cell is the number of runs that end at or before it. Points in no cell get a spare row.
    boundaries = ends.new_zeros(len(order) + 1).scatter_add(0, ends.long(), torch.ones_like(ends))
    cells = boundaries.cumsum(0)[:-1]
    sums = context.new_zeros(len(ends) + 1, context.shape[1], dtype=torch.float32)
    for start in range(0, len(order), POINTS_AT_ONCE):
        part = slice(start, start + POINTS_AT_ONCE)
        points = order[part].long()
        lifted = depth.flatten().float()[points, None] * context.float()[points // depth.shape[1]]
        sums = sums.scatter_add(0, cells[part, None].expand_as(lifted), lifted)
    return sums[:-1].to(context.dtype)
