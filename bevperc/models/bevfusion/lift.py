"""Camera geometry, rebuilt on every frame: which cell each frustum point falls in, and the depth images.

The float32 arithmetic is spelt out one operation at a time, so every device puts a point in the same cell.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from bevperc.config import BevFusionConfig
from bevperc.frame import Camera
from bevperc.geometry import inverse
from bevperc_plugins.dispatch import implementation_for

NEAREST, FURTHEST = 1e-5, 1e5
MASKED = np.tile([0, 0, 0, -1e6], (2, 3, 1))  # A masked camera's features all land far off the grid.


def camera_matrices(camera: Camera | None) -> np.ndarray:
    """`[2, 3, 4]`: from (u * depth, v * depth, depth) to the reference axes, and back. Rounded as in training."""
    if camera is None:
        return MASKED
    intrinsics, extrinsics = np.asarray(camera.intrinsics, np.float32), np.asarray(camera.extrinsics)
    to_reference = extrinsics[:3].astype(np.float32)
    to_reference[:, :3] = to_reference[:, :3] @ inverse(intrinsics).astype(np.float32)
    return np.stack([to_reference, intrinsics @ inverse(extrinsics)[:3].astype(np.float32)])


def frustum_axes(config: BevFusionConfig) -> tuple[Tensor, Tensor, Tensor]:
    """The lifted input columns, rows and depths. They run corner to corner, not through pixel centres."""
    assert config.camera and config.images
    (height, width), (rows, columns) = config.images.input_size, config.feature_size
    depths = config.camera.depth[0] + config.camera.depth_step * torch.arange(config.camera.bins).double()
    return torch.linspace(0, width - 1, columns), torch.linspace(0, height - 1, rows), depths.float()


def pool_grid(config: BevFusionConfig) -> tuple[Tensor, Tensor, Tensor]:
    """Along x, y and z: the cell's size, the first cell's centre, and the number of cells."""
    assert config.camera
    (bottom, top), (along_x, along_y) = config.camera.z, config.camera.cell_sides
    centers = [config.range.x[0] + along_x / 2, config.range.y[0] + along_y / 2, (bottom + top) / 2]
    return torch.tensor([along_x, along_y, top - bottom]), torch.tensor(centers), torch.tensor([*config.pool_shape, 1])


def _view_columns(config: BevFusionConfig) -> Tensor:
    """Top, left and scale, each `[cameras, 1]`."""
    return torch.tensor([(*view.crop, view.scale) for view in config.views.values()]).T[:, :, None]


def _transform(row: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    return (row[0] * x + row[1] * y).add_(row[2] * z).add_(row[3])


class PoolIndex(nn.Module):
    """Sorts the frustum points, `[camera, row, column, depth]`, by the cell they fall in."""

    u_depth: Tensor
    v_depth: Tensor
    depths: Tensor
    cell_size: Tensor
    corner: Tensor

    def __init__(self, config: BevFusionConfig) -> None:
        super().__init__()
        u, v, depths = frustum_axes(config)
        top, left, scale = _view_columns(config)
        self.register_buffer("u_depth", ((u + left) * (1 / scale))[:, None, :, None] * depths)
        self.register_buffer("v_depth", ((v + top) * (1 / scale))[:, :, None, None] * depths)
        self.register_buffer("depths", depths)
        size, first_center, _ = pool_grid(config)
        self.register_buffer("cell_size", size)
        self.register_buffer("corner", first_center - size / 2)
        self.shape = config.pool_shape

    def forward(self, to_reference: Tensor) -> tuple[Tensor, Tensor]:
        # A CPU's cache holds one camera at a time. A GPU takes all at once, in fewer launches.
        at_once = 1 if implementation_for(to_reference.device) == "cpu" else len(to_reference)
        cameras = zip(*(tensor.split(at_once) for tensor in (to_reference, self.u_depth, self.v_depth)), strict=True)
        cells, order = torch.cat([self._cells(*camera).flatten() for camera in cameras]).sort(stable=True)
        every_cell = torch.arange(math.prod(self.shape), dtype=torch.int32, device=cells.device)
        return order.int(), torch.searchsorted(cells, every_cell, right=True, out_int32=True)

    def _cells(self, matrices: Tensor, u_depth: Tensor, v_depth: Tensor) -> Tensor:
        by_row = matrices.permute(1, 2, 0)[..., None, None, None]
        x, y, z = (
            _transform(row, u_depth, v_depth, self.depths).sub_(corner).div_(size)
            for row, corner, size in zip(by_row, self.corner, self.cell_size, strict=True)
        )
        # Truncated, not floored, so each axis's first cell is twice as wide. The weights were trained that way.
        rows, columns = self.shape
        inside = (x > -1) & (x < rows) & (y > -1) & (y < columns) & (z > -1) & (z < 1)
        return torch.where(inside, x.int() * columns + y.int(), rows * columns)


class DepthImages(nn.Module):
    """Draws each point's depth at its pixel in every camera. Where points collide, the last one wins."""

    def __init__(self, config: BevFusionConfig) -> None:
        super().__init__()
        assert config.images
        self.size, self.views = config.images.input_size, list(config.views.values())

    def forward(self, points: Tensor, usable: Tensor, to_pixels: Tensor) -> Tensor:
        height, width = self.size
        x, y, z = points[:, :3].T.contiguous()
        index = torch.arange(len(points), device=points.device)
        # A point out of view bids -1, each at another pixel, so that a GPU's atomics do not queue on one.
        anywhere = index % (height * width)
        images = []
        for matrix, view in zip(to_pixels, self.views, strict=True):
            a, b, depth = (_transform(row, x, y, z) for row in matrix)
            depth = depth.clamp(NEAREST, FURTHEST)
            u, v = a / depth * view.scale - view.crop[1], b / depth * view.scale - view.crop[0]
            seen = usable & (u >= 0) & (u < width) & (v >= 0) & (v < height)
            pixel = torch.where(seen, v.long() * width + u.long(), anywhere)
            winner = index.new_full((height * width,), -1).scatter_reduce(0, pixel, index.where(seen, -1), "amax")
            images.append(torch.where(winner >= 0, depth[winner.clamp(min=0)], 0.0))
        return torch.stack(images).view(-1, 1, height, width)
