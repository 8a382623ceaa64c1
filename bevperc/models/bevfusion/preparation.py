"""BEVFusion's first steps: resized images and every index table, built on the device."""

import math

import torch
from torch import Tensor, nn

from bevperc.models.base import Preparation
from bevperc.models.bevfusion.config import BevFusionConfig
from bevperc.models.bevfusion.lidar_config import PillarConfig
from bevperc.models.bevfusion.lift import frustum_axes, pool_grid, view_table
from bevperc.models.bevfusion.pillars import PillarTables
from bevperc.models.bevfusion.voxels import COUNT, VoxelTables
from bevperc.models.layers.images import ResizeImages
from bevperc.tensors import TensorSpec
from bevperc_plugins import Frustum, draw_depths, find_usable_points, index_frustum

NOT_FINITE = "points_not_finite"


def _matrix_specs(config: BevFusionConfig) -> dict[str, TensorSpec]:
    return {"camera_matrices": TensorSpec("float32", (len(config.cameras), 2, 3, 4))}


class PoolIndex(Preparation):
    """Sorts the frustum points by the cell that they fall in."""

    calibration_only = True
    u_depth: Tensor
    v_depth: Tensor
    depths: Tensor
    cell_size: Tensor
    corner: Tensor

    def __init__(self, config: BevFusionConfig) -> None:
        super().__init__()
        u, v, depths = frustum_axes(config)
        top, left, scale = view_table(config).T[:, :, None]
        self.register_buffer("u_depth", (((u + left) * (1 / scale))[:, None, :, None] * depths).contiguous())
        self.register_buffer("v_depth", (((v + top) * (1 / scale))[:, :, None, None] * depths).contiguous())
        self.register_buffer("depths", depths)
        size, first_center, _ = pool_grid(config)
        self.register_buffer("cell_size", size)
        self.register_buffer("corner", first_center - size / 2)
        self.shape = config.pool_shape
        outputs = {
            "pool_order": TensorSpec("int32", (len(config.cameras) * len(v) * len(u) * len(depths),)),
            "pool_ends": TensorSpec("int32", (math.prod(self.shape),)),
        }
        self.declare(_matrix_specs(config), outputs)

    def forward(self, camera_matrices: Tensor) -> dict[str, Tensor]:
        frustum = Frustum(self.u_depth, self.v_depth, self.depths)
        order, ends = index_frustum(camera_matrices[:, 0], frustum, self.corner, self.cell_size, self.shape)
        return {"pool_order": order, "pool_ends": ends}


class UsablePoints(nn.Module):
    """The rows to work on, which of them count, and how many are not finite."""

    bounds: Tensor

    def __init__(self, config: BevFusionConfig) -> None:
        super().__init__()
        self.register_buffer("bounds", torch.tensor(config.range.spans).T.contiguous())
        points = TensorSpec("float32", (config.max_points, len(config.points.columns)))
        self.input_specs = {"points": points, "point_count": COUNT}

    def forward(self, points: Tensor, count: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return find_usable_points(points, count, self.bounds)


class CameraPreparation(Preparation):
    """The resized images and, for a lift that reads points, the depth images."""

    views: Tensor

    def __init__(self, config: BevFusionConfig) -> None:
        super().__init__()
        assert config.camera and config.images
        self.images, self.size = ResizeImages(config), config.images.input_size
        inputs, outputs = dict(self.images.input_specs), dict(self.images.output_specs)
        if config.camera.lift == "depth-lss":
            self.usable_points = UsablePoints(config)
            self.register_buffer("views", view_table(config))
            inputs |= _matrix_specs(config) | self.usable_points.input_specs
            outputs["depth_images"] = TensorSpec("float32", (len(config.cameras), 1, *self.size))
            outputs |= {} if config.lidar else {NOT_FINITE: COUNT}
        self.declare(inputs, outputs)

    def forward(self, **given: Tensor) -> dict[str, Tensor]:
        made = self.images.run(given)
        if "points" in given:
            points, usable, made[NOT_FINITE] = self.usable_points(given["points"], given["point_count"])
            made["depth_images"] = draw_depths(points, usable, given["camera_matrices"][:, 1], self.views, self.size)
        return made


class LidarPreparation(Preparation):
    def __init__(self, config: BevFusionConfig) -> None:
        super().__init__()
        self.usable_points = UsablePoints(config)
        self.tables = PillarTables(config) if isinstance(config.lidar, PillarConfig) else VoxelTables(config)
        self.declare(self.usable_points.input_specs, self.tables.output_specs | {NOT_FINITE: COUNT})

    def forward(self, points: Tensor, point_count: Tensor) -> dict[str, Tensor]:
        points, usable, not_finite = self.usable_points(points, point_count)
        return self.tables(points, usable) | {NOT_FINITE: not_finite}
