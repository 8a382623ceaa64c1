"""The index that `pool_to_bev` reads: the frustum points, `[camera, row, column, depth]`, sorted by BEV cell."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from bevperc_plugins.dispatch import module_for


class Frustum(NamedTuple):
    """In the source images' pixels, and metres. All are fp32 and contiguous."""

    u_depth: Tensor  # [cameras, 1, columns, bins]: a pixel's column times a depth.
    v_depth: Tensor  # [cameras, rows, 1, bins]
    depths: Tensor  # [bins]


def index_frustum(
    to_reference: Tensor, frustum: Frustum, corner: Tensor, size: Tensor, shape: tuple[int, int]
) -> tuple[Tensor, Tensor]:
    """Returns `order` and `ends`, for a grid of `shape` that is one cell high.

    to_reference  [cameras, 3, 4]  fp32: from (u * depth, v * depth, depth)
    corner, size  [3]              fp32: the grid's lowest corner, and a cell's size
    """
    cells = module_for(__name__, corner.device).find_cells(to_reference.contiguous(), frustum, corner, size, shape)
    cells, order = cells.sort(stable=True)
    every_cell = torch.arange(math.prod(shape), dtype=torch.int32, device=cells.device)
    return order.int(), torch.searchsorted(cells, every_cell, right=True, out_int32=True)
