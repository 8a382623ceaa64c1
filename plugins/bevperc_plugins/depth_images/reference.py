"""The oracle for the kernel, and the CPU path."""

import torch
from torch import Tensor

from bevperc_plugins.depth_images import FURTHEST, NEAREST
from bevperc_plugins.projection.reference import transform


def draw(points: Tensor, usable: Tensor, to_pixels: Tensor, views: Tensor, height: int, width: int) -> Tensor:
    x, y, z = points[:, :3].T.contiguous()
    index = torch.arange(len(points), device=points.device)
    images = []
    for matrix, (top, left, scale) in zip(to_pixels, views, strict=True):
        u_depth, v_depth, depth = (transform(row, x, y, z) for row in matrix)
        depth = depth.clamp(NEAREST, FURTHEST)
        u, v = u_depth / depth * scale - left, v_depth / depth * scale - top
        seen = usable & (u >= 0) & (u < width) & (v >= 0) & (v < height)
        pixel = torch.where(seen, v.long() * width + u.long(), 0)
        winner = index.new_full((height * width,), -1).scatter_reduce(0, pixel, index.where(seen, -1), "amax")
        images.append(torch.where(winner >= 0, depth[winner.clamp(min=0)], 0.0))
    return torch.stack(images).view(-1, 1, height, width)
