"""Camera geometry, rebuilt on every frame: which cell each frustum point falls in, and the depth images.

The float32 arithmetic is spelt out one operation at a time, so every device puts a point in the same cell.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from bevperc.config import BevFusionConfig
from bevperc.frame import Camera
from bevperc.models.images import ResizeImages

NEAREST, FURTHEST = 1e-5, 1e5


def camera_matrices(camera: Camera) -> np.ndarray:
    """`[2, 3, 4]`: from (u * depth, v * depth, depth) to the reference axes, and back. Rounded as in training."""
    intrinsics, extrinsics = np.asarray(camera.intrinsics, np.float32), np.asarray(camera.extrinsics)
    to_reference = extrinsics[:3].astype(np.float32)
    to_reference[:, :3] = to_reference[:, :3] @ np.linalg.inv(intrinsics)
    return np.stack([to_reference, intrinsics @ np.linalg.inv(extrinsics)[:3].astype(np.float32)])


def frustum_axes(config: BevFusionConfig) -> tuple[Tensor, Tensor, Tensor]:
    """The lifted input columns, rows and depths. They run corner to corner, not through pixel centres."""
    assert config.camera and config.images
    (height, width), (rows, columns) = config.images.input_size, config.feature_size
    depths = config.camera.depth[0] + config.camera.depth_step * torch.arange(config.camera.bins).double()
    return torch.linspace(0, width - 1, columns), torch.linspace(0, height - 1, rows), depths.float()


def pool_grid(config: BevFusionConfig) -> tuple[Tensor, Tensor, Tensor]:
    """Along x, y and z: the cell's size, the first cell's centre, and the number of cells."""
    assert config.camera
    (bottom, top), cell = config.camera.z, config.camera.cell
    centers = [config.range.x[0] + cell / 2, config.range.y[0] + cell / 2, (bottom + top) / 2]
    return torch.tensor([cell, cell, top - bottom]), torch.tensor(centers), torch.tensor([*config.pool_shape, 1])


def _transform(row: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    return (row[0] * x + row[1] * y).add_(row[2] * z).add_(row[3])


class PoolIndex(nn.Module):
    """Sorts the frustum points, `[camera, row, column, depth]`, by the cell they fall in."""

    u_depth: Tensor
    v_depth: Tensor
    depths: Tensor
    cell_size: Tensor
    corner: Tensor

    def __init__(self, config: BevFusionConfig, images: ResizeImages) -> None:
        super().__init__()
        u, v, depths = frustum_axes(config)
        unscale = 1 / torch.tensor(images.scale)
        self.register_buffer("u_depth", ((u + images.left) * unscale)[None, :, None] * depths)
        self.register_buffer("v_depth", ((v + images.top) * unscale)[:, None, None] * depths)
        self.register_buffer("depths", depths)
        size, first_center, _ = pool_grid(config)
        self.register_buffer("cell_size", size)
        self.register_buffer("corner", first_center - size / 2)
        self.shape = config.pool_shape

    def forward(self, to_reference: Tensor) -> tuple[Tensor, Tensor]:
        cells, order = torch.cat([self._cells(matrix).flatten() for matrix in to_reference]).sort(stable=True)
        every_cell = torch.arange(math.prod(self.shape), dtype=torch.int32, device=cells.device)
        return order.int(), torch.searchsorted(cells, every_cell, right=True, out_int32=True)

    def _cells(self, matrix: Tensor) -> Tensor:
        x, y, z = (
            _transform(row, self.u_depth, self.v_depth, self.depths).sub_(corner).div_(size)
            for row, corner, size in zip(matrix, self.corner, self.cell_size, strict=True)
        )
        # Truncated, not floored, so each axis's first cell is twice as wide. The weights were trained that way.
        rows, columns = self.shape
        inside = (x > -1) & (x < rows) & (y > -1) & (y < columns) & (z > -1) & (z < 1)
        return torch.where(inside, x.int() * columns + y.int(), rows * columns)


class DepthImages(nn.Module):
    """Draws each point's depth at its pixel in every camera. Where points collide, the last one wins."""

    def __init__(self, size: tuple[int, int], images: ResizeImages) -> None:
        super().__init__()
        self.size, self.scale, self.top, self.left = size, images.scale, images.top, images.left

    def forward(self, points: Tensor, usable: Tensor, to_pixels: Tensor) -> Tensor:
        height, width = self.size
        x, y, z = points[:, :3].T.contiguous()
        index = torch.arange(len(points), device=points.device)
        # A point out of view bids -1, each at another pixel, so that a GPU's atomics do not queue on one.
        anywhere = index % (height * width)
        images = []
        for matrix in to_pixels:
            a, b, depth = (_transform(row, x, y, z) for row in matrix)
            depth = depth.clamp(NEAREST, FURTHEST)
            u, v = a / depth * self.scale - self.left, b / depth * self.scale - self.top
            seen = usable & (u >= 0) & (u < width) & (v >= 0) & (v < height)
            pixel = torch.where(seen, v.long() * width + u.long(), anywhere)
            winner = index.new_full((height * width,), -1).scatter_reduce(0, pixel, index.where(seen, -1), "amax")
            images.append(torch.where(winner >= 0, depth[winner.clamp(min=0)], 0.0))
        return torch.stack(images).view(-1, 1, height, width)
