"""The oracle for the kernel, and the CPU path. It takes one camera at a time, which a CPU's cache can hold."""

import torch
from torch import Tensor

from bevperc_plugins.pool_index import Frustum
from bevperc_plugins.projection.reference import transform


def find_cells(to_reference: Tensor, frustum: Frustum, corner: Tensor, size: Tensor, shape: tuple[int, int]) -> Tensor:
    """Each point's cell, or for a point in none, the number of cells."""
    (rows, columns), cells = shape, []
    for matrix, u_depth, v_depth in zip(to_reference, frustum.u_depth, frustum.v_depth, strict=True):
        x, y, z = (
            transform(matrix[axis], u_depth, v_depth, frustum.depths).sub_(corner[axis]).div_(size[axis])
            for axis in range(3)
        )
        # Truncated, not floored, so each axis's first cell is twice as wide. The weights were trained that way.
        inside = (x > -1) & (x < rows) & (y > -1) & (y < columns) & (z > -1) & (z < 1)
        cells.append(torch.where(inside, x.int() * columns + y.int(), rows * columns).flatten())
    return torch.cat(cells)
