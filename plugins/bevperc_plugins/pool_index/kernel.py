"""The GPU path: one thread for each frustum point."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from bevperc_plugins.pool_index import Frustum
from bevperc_plugins.projection.kernel import transform
from bevperc_plugins.threads import BLOCK, grid_of, thread_index


@triton.jit
def frustum_kernel(
    cells: tl.tensor,
    to_reference: tl.tensor,
    u_depth: tl.tensor,
    v_depth: tl.tensor,
    depths: tl.tensor,
    corner: tl.tensor,
    size: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    BINS: tl.constexpr,
    X: tl.constexpr,
    Y: tl.constexpr,
) -> None:
    camera, point = tl.program_id(1), thread_index(BLOCK)
    exists, matrix = point < ROWS * COLUMNS * BINS, to_reference + camera * 12
    u = tl.load(u_depth + camera * COLUMNS * BINS + point % (COLUMNS * BINS))
    v = tl.load(v_depth + (camera * ROWS + point // (COLUMNS * BINS)) * BINS + point % BINS, exists, 0.0)
    depth = tl.load(depths + point % BINS)
    x = tl.div_rn(transform(matrix, u, v, depth) - tl.load(corner), tl.load(size))
    y = tl.div_rn(transform(matrix + 4, u, v, depth) - tl.load(corner + 1), tl.load(size + 1))
    z = tl.div_rn(transform(matrix + 8, u, v, depth) - tl.load(corner + 2), tl.load(size + 2))
    inside = (x > -1) & (x < X) & (y > -1) & (y < Y) & (z > -1) & (z < 1)
    cell = tl.where(inside, x.to(tl.int32) * Y + y.to(tl.int32), X * Y)
    tl.store(cells + camera * ROWS * COLUMNS * BINS + point, cell, exists)


def find_cells(to_reference: Tensor, frustum: Frustum, corner: Tensor, size: Tensor, shape: tuple[int, int]) -> Tensor:
    (cameras, rows, _, bins), columns = frustum.v_depth.shape, frustum.u_depth.shape[2]
    cells = corner.new_empty(cameras * rows * columns * bins, dtype=torch.int32)
    frustum_kernel[(*grid_of(rows * columns * bins), cameras)](
        cells, to_reference, *frustum, corner, size, rows, columns, bins, *shape, enable_fp_fusion=False
    )
    return cells
