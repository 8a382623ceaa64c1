"""BEVFusion's first step: resized images and every index table, built on the device."""

import math

import torch
from torch import Tensor

from bevperc.config import BevFusionConfig
from bevperc.models.base import Stage
from bevperc.models.bevfusion.lift import DepthImages, PoolIndex
from bevperc.models.bevfusion.voxels import VoxelTables, table_specs
from bevperc.models.images import ResizeImages
from bevperc.tensors import TensorSpec
from bevperc_plugins.capacity import working_rows

COUNT = TensorSpec("int32", (1,))


class Preparation(Stage):
    lowest: Tensor
    highest: Tensor

    def __init__(self, config: BevFusionConfig) -> None:
        super().__init__()
        self.input_specs: dict[str, TensorSpec] = {}
        self.output_specs: dict[str, TensorSpec] = {}
        self.images: ResizeImages | None = None
        self.pool_index: PoolIndex | None = None
        self.depth_images: DepthImages | None = None
        self.voxel_tables: VoxelTables | None = None
        cameras = len(config.cameras)
        if config.camera and config.images:
            self.images = ResizeImages(config)
            self.pool_index = PoolIndex(config)
            self.input_specs |= self.images.input_specs
            self.input_specs["camera_matrices"] = TensorSpec("float32", (cameras, 2, 3, 4))
            self.output_specs |= {
                "images": self.images.output_spec,
                "pool_order": TensorSpec("int32", (cameras * math.prod(config.feature_size) * config.camera.bins,)),
                "pool_ends": TensorSpec("int32", (math.prod(config.pool_shape),)),
            }
            if config.camera.lift == "depth-lss":
                self.depth_images = DepthImages(config)
                self.output_specs["depth_images"] = TensorSpec("float32", (cameras, 1, *config.images.input_size))
        if config.cloud:
            for name, ends in zip(("lowest", "highest"), torch.tensor(config.range.spans).T, strict=True):
                self.register_buffer(name, ends.clone())
            self.input_specs["points"] = TensorSpec("float32", (config.max_points, len(config.cloud.columns)))
            self.input_specs["point_count"] = COUNT
            self.output_specs |= {"points_given": COUNT, "points_not_finite": COUNT}
        if config.lidar:
            self.voxel_tables = VoxelTables(config)
            self.output_specs |= table_specs(config)
            self.output_specs["sites_needed"] = TensorSpec("int32", (len(self.voxel_tables.levels),))
        self.inputs, self.outputs = tuple(self.input_specs), tuple(self.output_specs)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(self.inputs, inputs, strict=True))
        made: dict[str, Tensor] = {}
        if self.images and self.pool_index:
            made |= self.images.run(given)
            made["pool_order"], made["pool_ends"] = self.pool_index(given["camera_matrices"][:, 0])
        if "points" in given:
            count = made["points_given"] = given["point_count"]
            points = given["points"][: working_rows(count, len(given["points"]))]
            present = torch.arange(len(points), device=points.device) < count  # The rest are an earlier frame's.
            finite = points.isfinite().all(1)
            made["points_not_finite"] = (present & ~finite).sum(0, keepdim=True, dtype=torch.int32)
            usable = present & finite & ((points[:, :3] > self.lowest) & (points[:, :3] < self.highest)).all(1)
            if self.depth_images:
                made["depth_images"] = self.depth_images(points, usable, given["camera_matrices"][:, 1])
            if self.voxel_tables:
                tables, made["sites_needed"] = self.voxel_tables(points, usable)
                made |= zip(self.voxel_tables.names, tables, strict=True)
        return tuple(made[name] for name in self.outputs)
