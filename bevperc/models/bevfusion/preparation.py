"""BEVFusion's first steps: resized images and every index table, built on the device."""

import math

import torch
from torch import Tensor, nn

from bevperc.config import BevFusionConfig
from bevperc.models.base import Preparation
from bevperc.models.bevfusion.lift import frustum_axes, pool_grid, view_table
from bevperc.models.bevfusion.voxels import VoxelTables, table_specs
from bevperc.models.images import ResizeImages
from bevperc.tensors import TensorSpec
from bevperc_plugins import Frustum, draw_depths, find_usable_points, index_frustum

COUNT = TensorSpec("int32", (1,))
TALLY_SPECS = {"points_given": COUNT, "points_not_finite": COUNT}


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

    def forward(self, matrices: Tensor) -> tuple[Tensor, Tensor]:
        frustum = Frustum(self.u_depth, self.v_depth, self.depths)
        return index_frustum(matrices[:, 0], frustum, self.corner, self.cell_size, self.shape)


class UsablePoints(nn.Module):
    """The rows to work on, which of them count, and the tensors of `TALLY_SPECS`."""

    bounds: Tensor

    def __init__(self, config: BevFusionConfig) -> None:
        super().__init__()
        self.register_buffer("bounds", torch.tensor(config.range.spans).T.contiguous())
        points = TensorSpec("float32", (config.max_points, len(config.points.columns)))
        self.input_specs = {"points": points, "point_count": COUNT}

    def forward(self, points: Tensor, count: Tensor) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor]]:
        points, usable, not_finite = find_usable_points(points, count, self.bounds)
        return points, usable, (count, not_finite)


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
            outputs |= {} if config.lidar else TALLY_SPECS
        self.declare(inputs, outputs)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(self.inputs, inputs, strict=True))
        made = self.images.run(given)
        if "points" in given:
            points, usable, tallies = self.usable_points(given["points"], given["point_count"])
            made["depth_images"] = draw_depths(points, usable, given["camera_matrices"][:, 1], self.views, self.size)
            made |= zip(TALLY_SPECS, tallies, strict=True)
        return tuple(made[name] for name in self.outputs)


class LidarPreparation(Preparation):
    def __init__(self, config: BevFusionConfig) -> None:
        super().__init__()
        self.usable_points, self.voxel_tables = UsablePoints(config), VoxelTables(config)
        needed = {"sites_needed": TensorSpec("int32", (len(self.voxel_tables.levels),))}
        self.declare(self.usable_points.input_specs, table_specs(config) | needed | TALLY_SPECS)

    def forward(self, points: Tensor, count: Tensor) -> tuple[Tensor, ...]:
        points, usable, tallies = self.usable_points(points, count)
        tables, needed = self.voxel_tables(points, usable)
        return *tables, needed, *tallies
