"""Which rows of a cloud's buffer count: those that are present, finite and strictly in range."""

from torch import Tensor

from bevperc_plugins.capacity import working_rows
from bevperc_plugins.dispatch import module_for


def find_usable_points(points: Tensor, count: Tensor, bounds: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rows to work on, a bool for each, and how many points are not finite, as int32 `[1]`.

    points  [capacity, columns]  fp32. The rows from `count` on are an earlier frame's
    count   [1]                  int32
    bounds  [2, 3]               fp32: the lowest x, y and z, then the highest
    """
    points = points[: working_rows(count, len(points))].contiguous()
    usable, not_finite = module_for(__name__, points.device).find_usable(points, count, bounds.contiguous())
    return points, usable, not_finite
