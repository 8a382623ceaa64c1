"""Each point's depth, drawn at its pixel in every camera. Where points collide, the last one wins."""

from torch import Tensor

from bevperc_plugins.dispatch import module_for

NEAREST, FURTHEST = 1e-5, 1e5  # Depths are clamped to these, as in training.


def draw_depths(points: Tensor, usable: Tensor, to_pixels: Tensor, views: Tensor, size: tuple[int, int]) -> Tensor:
    """Returns fp32 `[cameras, 1, *size]`, with zeros where no point falls.

    points     [rows, columns]  fp32
    usable     [rows]           bool, from `find_usable_points`
    to_pixels  [cameras, 3, 4]  fp32: to the source image's (u * depth, v * depth, depth)
    views      [cameras, 3]     fp32: the top and left of the crop, and the scale that comes before it
    """
    tensors = (tensor.contiguous() for tensor in (points, usable, to_pixels, views))
    return module_for(__name__, points.device).draw(*tensors, *size)
