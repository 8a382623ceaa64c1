"""The GPU path: one thread for each row. Rows past the count read nothing, so spare capacity is cheap."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from bevperc_plugins.threads import BLOCK, grid_of, thread_index


@triton.jit
def usable_kernel(
    usable: tl.tensor,
    not_finite: tl.tensor,
    points: tl.tensor,
    count: tl.tensor,
    bounds: tl.tensor,
    POINTS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    point = thread_index(BLOCK)
    present = point < tl.minimum(tl.load(count), POINTS)
    finite, in_range = present, present
    for column in tl.static_range(COLUMNS):
        value = tl.load(points + point * COLUMNS + column, present, 0.0)
        finite &= tl.abs(value) < float("inf")
        if column < 3:
            in_range &= (value > tl.load(bounds + column)) & (value < tl.load(bounds + 3 + column))
    tl.store(usable + point, finite & in_range, point < POINTS)
    tl.atomic_add(not_finite + tl.zeros_like(point), 1, present & ~finite, sem="relaxed")


def find_usable(points: Tensor, count: Tensor, bounds: Tensor) -> tuple[Tensor, Tensor]:
    usable, not_finite = points.new_empty(len(points), dtype=torch.bool), count.new_zeros(1)
    usable_kernel[grid_of(len(points))](usable, not_finite, points, count, bounds, *points.shape)
    return usable, not_finite
