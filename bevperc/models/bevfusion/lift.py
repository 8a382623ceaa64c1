"""Camera geometry: the matrices that a calibration gives, the frustum, and the grid that it is pooled into."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bevperc.frame import Camera
from bevperc.models.bevfusion.config import BevFusionConfig
from bevperc.sensors.geometry import inverse

MASKED = np.tile(
    np.array([0, 0, 0, -1e6], np.float32), (2, 3, 1)
)  # A masked camera's features all land far off the grid.


def camera_matrices(cameras: Sequence[Camera | None]) -> np.ndarray:
    """`[cameras, 2, 3, 4]`: from (u * depth, v * depth, depth) to the reference axes, and back.

    They are rounded as in training.
    """
    matrices = np.tile(MASKED, (len(cameras), 1, 1, 1))
    if live := {index: camera for index, camera in enumerate(cameras) if camera}:
        intrinsics = np.array([camera.intrinsics for camera in live.values()], np.float32)
        to_reference = np.array([camera.extrinsics for camera in live.values()], np.float32)[:, :3]
        to_camera = np.array([inverse(camera.extrinsics) for camera in live.values()], np.float32)[:, :3]
        to_reference[:, :, :3] = to_reference[:, :, :3] @ np.array(list(map(inverse, intrinsics)), np.float32)
        matrices[list(live)] = np.stack([to_reference, intrinsics @ to_camera], axis=1)
    return matrices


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


def view_table(config: BevFusionConfig) -> Tensor:
    """`[cameras, 3]`: each crop's top and left, and the scale."""
    return torch.tensor([(*view.crop, view.scale) for view in config.views.values()])
