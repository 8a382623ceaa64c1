"""The GPU path: one thread for each point, which bids for its pixel in each camera.

A bid is an int64 with the point's index above its depth's bits. The highest is the last point's, whatever the order of
the threads, and it brings its depth along.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from bevperc_plugins import depth_images
from bevperc_plugins.projection.kernel import transform
from bevperc_plugins.threads import BLOCK, grid_of, thread_index

NEAREST, FURTHEST = tl.constexpr(depth_images.NEAREST), tl.constexpr(depth_images.FURTHEST)


@triton.jit
def depth_kernel(
    bids: tl.tensor,
    points: tl.tensor,
    usable: tl.tensor,
    to_pixels: tl.tensor,
    views: tl.tensor,
    POINTS: tl.constexpr,
    COLUMNS: tl.constexpr,
    CAMERAS: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    point = thread_index(BLOCK)
    row, is_usable = points + point * COLUMNS, tl.load(usable + point, point < POINTS, 0)
    if tl.max(is_usable.to(tl.int32)) > 0:
        x, y, z = tl.load(row, is_usable, 0.0), tl.load(row + 1, is_usable, 0.0), tl.load(row + 2, is_usable, 0.0)
        for camera in range(CAMERAS):
            matrix, view = to_pixels + camera * 12, views + camera * 3
            top, left, scale = tl.load(view), tl.load(view + 1), tl.load(view + 2)
            depth = tl.minimum(tl.maximum(transform(matrix + 8, x, y, z), NEAREST), FURTHEST)
            u = tl.div_rn(transform(matrix, x, y, z), depth) * scale - left
            v = tl.div_rn(transform(matrix + 4, x, y, z), depth) * scale - top
            seen = is_usable & (u >= 0) & (u < WIDTH) & (v >= 0) & (v < HEIGHT)
            line = camera * HEIGHT + tl.where(seen, v, 0.0).to(tl.int64)
            bid = (point.to(tl.int64) << 32) | depth.to(tl.int32, bitcast=True).to(tl.int64)
            tl.atomic_max(bids + line * WIDTH + tl.where(seen, u, 0.0).to(tl.int32), bid, seen, sem="relaxed")


def draw(points: Tensor, usable: Tensor, to_pixels: Tensor, views: Tensor, height: int, width: int) -> Tensor:
    bids = points.new_zeros(len(views), 1, height, width, 1, dtype=torch.int64)
    depth_kernel[grid_of(len(points))](
        bids, points, usable, to_pixels, views, *points.shape, len(views), height, width, enable_fp_fusion=False
    )
    return bids.view(torch.float32)[..., 0].contiguous()  # The low half comes first.
