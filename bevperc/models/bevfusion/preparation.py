"""BEVFusion's first steps, one for each branch: resized images and every index table, built on the device."""

import math

import torch
from torch import Tensor, nn

from bevperc.config import BevFusionConfig
from bevperc.models.base import Preparation
from bevperc.models.bevfusion.lift import DepthImages, PoolIndex
from bevperc.models.bevfusion.voxels import VoxelTables, table_specs
from bevperc.models.images import ResizeImages
from bevperc.tensors import TensorSpec
from bevperc_plugins.capacity import working_rows

COUNT = TensorSpec("int32", (1,))
TALLY_SPECS = {"points_given": COUNT, "points_not_finite": COUNT}


class UsablePoints(nn.Module):
    """The rows to work on, which of them count, and the tensors of `TALLY_SPECS`."""

    lowest: Tensor
    highest: Tensor

    def __init__(self, config: BevFusionConfig) -> None:
        super().__init__()
        for name, ends in zip(("lowest", "highest"), torch.tensor(config.range.spans).T, strict=True):
            self.register_buffer(name, ends.clone())
        points = TensorSpec("float32", (config.max_points, len(config.points.columns)))
        self.input_specs = {"points": points, "point_count": COUNT}

    def forward(self, points: Tensor, count: Tensor) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor]]:
        points = points[: working_rows(count, len(points))]
        present = torch.arange(len(points), device=points.device) < count  # The rest are an earlier frame's.
        finite = points.isfinite().all(1)
        usable = present & finite & ((points[:, :3] > self.lowest) & (points[:, :3] < self.highest)).all(1)
        return points, usable, (count, (present & ~finite).sum(0, keepdim=True, dtype=torch.int32))


class CameraPreparation(Preparation):
    def __init__(self, config: BevFusionConfig) -> None:
        super().__init__()
        assert config.camera and config.images
        cameras = len(config.cameras)
        self.images, self.pool_index = ResizeImages(config), PoolIndex(config)
        inputs = self.images.input_specs | {"camera_matrices": TensorSpec("float32", (cameras, 2, 3, 4))}
        outputs = self.images.output_specs | {
            "pool_order": TensorSpec("int32", (cameras * math.prod(config.feature_size) * config.camera.bins,)),
            "pool_ends": TensorSpec("int32", (math.prod(config.pool_shape),)),
        }
        if config.camera.lift == "depth-lss":
            self.usable_points, self.depth_images = UsablePoints(config), DepthImages(config)
            inputs |= self.usable_points.input_specs
            outputs["depth_images"] = TensorSpec("float32", (cameras, 1, *config.images.input_size))
            outputs |= {} if config.lidar else TALLY_SPECS
        self.declare(inputs, outputs)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(self.inputs, inputs, strict=True))
        made = [*self.images.run(given).values(), *self.pool_index(given["camera_matrices"][:, 0])]
        if "points" in given:
            points, usable, tallies = self.usable_points(given["points"], given["point_count"])
            made += [self.depth_images(points, usable, given["camera_matrices"][:, 1]), *tallies]
        return tuple(made[: len(self.outputs)])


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
