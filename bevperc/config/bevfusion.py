"""BEVFusion's settings. The defaults are the published models'. Lengths are in metres."""

import math
from typing import Annotated, Literal

from pydantic import Field, model_validator

from bevperc.config.common import ModelConfig, ResNetConfig
from bevperc.config.fields import Count, Positive, Range, Span, Strict, Width, require, steps
from bevperc.config.heads import CenterHeadConfig, MapConfig, MapGrid, OwnHeadConfig, TransFusionConfig
from bevperc.config.points import PointConfig
from bevperc.frame import MOST_POINTS

FEATURE_STRIDE = 8  # Image pixels to a lifted feature.
LIDAR_STRIDE = 8  # Voxels to a cell of the LiDAR's BEV map.
FEWEST_LAYERS = 25  # Of voxels. Any fewer, and the encoder's last window finds nothing to stand on.
MAX_BEV_SIDE = 2048
MAX_DEPTH_BINS = 1024
MAX_INDEX = 2**31 - 2  # Voxel keys and frustum points are numbered in int32.

Growth = Annotated[float, Field(gt=0, le=8)]
Lineage = Literal["mit", "mmdet3d", "mmdet3d-converted"]


class SwinConfig(Strict):
    type: Literal["swin"] = "swin"
    width: Width = 96
    depths: tuple[Count, Count, Count, Count] = (2, 2, 6, 2)
    heads: tuple[Width, Width, Width, Width] = (3, 6, 12, 24)
    window: Count = 7

    @model_validator(mode="after")
    def _heads_divide(self) -> "SwinConfig":
        divide = all(self.width * 2**level % heads == 0 for level, heads in enumerate(self.heads))
        require(divide, "heads must divide each stage's width")
        return self


class CameraConfig(Strict):
    backbone: Annotated[SwinConfig | ResNetConfig, Field(discriminator="type")] = SwinConfig()
    neck_width: Width = 256
    neck_aligns_corners: bool = False
    lift: Literal["lss", "depth-lss"]
    depth: Span = (1.0, 60.0)
    depth_step: Positive = 0.5
    width: Width = 80
    cell: Positive | tuple[Positive, Positive]
    z: Span = (-10.0, 10.0)
    downsample: Literal[1, 2] = 2

    @property
    def cell_sides(self) -> tuple[float, float]:
        return self.cell if isinstance(self.cell, tuple) else (self.cell, self.cell)

    @property
    def bins(self) -> int:
        """As `torch.arange` counts them."""
        count = (self.depth[1] - self.depth[0]) / self.depth_step
        require(count <= MAX_DEPTH_BINS, f"camera.depth and camera.depth_step give over {MAX_DEPTH_BINS} bins")
        return math.ceil(count)


class LidarConfig(Strict):
    voxel_size: tuple[Positive, Positive, Positive]
    layers: Width | None = None  # Of the sparse grid. By default, one more than the voxels fill.
    max_voxels: int = Field(ge=1, le=1_000_000)
    points_per_voxel: int = Field(default=10, ge=1, le=100)
    widths: tuple[Width, Width, Width, Width] = (16, 32, 64, 128)
    # Sites after each strided layer, as multiples of `max_voxels`. A real ten-sweep cloud of 160,000 voxels
    # would need about 1.1, 0.5, 0.2 and 0.2; a single sweep's voxels multiply by 1.7, 1.2, 0.6 and 0.5.
    site_capacity: tuple[Growth, Growth, Growth, Growth] = (2.0, 1.25, 0.75, 0.75)
    resample: bool = False


class SecondConfig(Strict):
    type: Literal["second"]
    widths: tuple[Width, Width] = (128, 256)
    layers: tuple[Count, Count] = (6, 6)
    neck_width: Width = 256


class ResNetDecoderConfig(Strict):
    type: Literal["resnet"]
    widths: tuple[Width, Width, Width] = (128, 256, 512)
    neck_width: Width = 256


class BevFusionConfig(ModelConfig):
    model: Literal["bevfusion"]
    lineage: Lineage = "mit"  # Export sets it from the checkpoint's keys.
    range: Range
    points: PointConfig = PointConfig()
    max_points: int = Field(default=2**20, ge=1, le=MOST_POINTS)
    camera: CameraConfig | None = None
    lidar: LidarConfig | None = None
    fuser_width: Width = 256
    decoder: Annotated[SecondConfig | ResNetDecoderConfig, Field(discriminator="type")] | None
    detection: Annotated[TransFusionConfig | CenterHeadConfig, Field(discriminator="type")] | None = None
    map: MapConfig | None = None
    own_head: OwnHeadConfig | None = None

    @property
    def cloud(self) -> PointConfig | None:
        return self.points if self.lidar or (self.camera and self.camera.lift == "depth-lss") else None

    @property
    def map_grid(self) -> MapGrid | None:
        return self.map or (self.own_head.map if self.own_head else None)

    @property
    def feature_size(self) -> tuple[int, int]:
        assert self.images
        return self.images.input_size[0] // FEATURE_STRIDE, self.images.input_size[1] // FEATURE_STRIDE

    @property
    def pool_shape(self) -> tuple[int, int]:
        assert self.camera
        pairs = zip(self.range.spans, self.camera.cell_sides, strict=False)
        x, y = (steps(span, side, "range and camera.cell") for span, side in pairs)
        return x, y

    @property
    def voxel_shape(self) -> tuple[int, int, int]:
        assert self.lidar
        pairs = zip(self.range.spans, self.lidar.voxel_size, strict=True)
        x, y, z = (steps(span, size, "range and lidar.voxel_size") for span, size in pairs)
        return x, y, z

    @property
    def sparse_shape(self) -> tuple[int, int, int]:
        assert self.lidar
        x, y, z = self.voxel_shape
        return x, y, self.lidar.layers or z + 1

    @property
    def bev_shape(self) -> tuple[int, int]:
        """Of the map that the heads read. It spans `range`."""
        shape, stride = (self.pool_shape, self.camera.downsample) if self.camera else (self.voxel_shape, LIDAR_STRIDE)
        return shape[0] // stride, shape[1] // stride

    @model_validator(mode="after")
    def _parts_agree(self) -> "BevFusionConfig":
        require(self.camera or self.lidar, "give `camera`, `lidar` or both")
        require(self.detection or self.map or self.own_head, "give at least one of `detection`, `map` and `own_head`")
        require(not (self.map and self.own_head and self.own_head.map), "give `map` or `own_head.map`, not both")
        require(bool(self.camera) == bool(self.cameras), "camera, images and cameras go together")
        require(bool(self.detection) == bool(self.classes), "detection and classes go together")
        if self.camera and self.images:
            require(_multiples(self.images.input_size, FEATURE_STRIDE), "images.input_size must be multiples of 8")
            require(_multiples(self.pool_shape, self.camera.downsample), "range and camera.cell give an odd grid")
            points = len(self.cameras) * math.prod(self.feature_size) * self.camera.bins
            require(points < MAX_INDEX, "cameras, images.input_size and camera.depth_step give too many points")
        if self.lidar:
            self._check_voxels(self.lidar)
        stride = 2 if self.decoder else 1
        require(_multiples(self.bev_shape, stride), f"range gives a BEV map of {self.bev_shape}; the decoder halves it")
        sides = self.bev_shape + (self.map_grid.shape if self.map_grid else ())
        require(max(sides) <= MAX_BEV_SIDE, f"range and map must give at most {MAX_BEV_SIDE} cells a side")
        if self.detection:
            self._check_detection(self.detection)
        return self

    def _check_voxels(self, lidar: LidarConfig) -> None:
        (x, y, z), layers = self.voxel_shape, self.sparse_shape[2]
        gives = f"range and lidar.voxel_size give {x} x {y} x {z} voxels"
        require(_multiples((x, y), LIDAR_STRIDE), f"{gives}; x and y must be multiples of {LIDAR_STRIDE}")
        require(layers >= max(z, FEWEST_LAYERS), f"{gives}, so lidar.layers must be at least {max(z, FEWEST_LAYERS)}")
        require((x + 2) * (y + 2) * (layers + 2) < MAX_INDEX, f"{gives}, which is too many")
        values = lidar.max_voxels * max(lidar.site_capacity) * max(lidar.widths)
        require(values < MAX_INDEX / 2, "lidar.max_voxels, site_capacity and widths give too large a tensor")
        fits = lidar.resample or (x // LIDAR_STRIDE, y // LIDAR_STRIDE) == self.bev_shape
        require(fits, f"{gives}, but camera.cell gives a BEV map of {self.bev_shape}, which is not an eighth of that")

    def _check_detection(self, head: TransFusionConfig | CenterHeadConfig) -> None:
        require(head.proposals <= math.prod(self.bev_shape), "detection.proposals exceeds the BEV map's cells")
        if isinstance(head, TransFusionConfig):
            require(set(head.no_peak_test) <= set(self.classes), "detection.no_peak_test names an unknown class")
        else:
            in_tasks = tuple(name for task in head.tasks for name in task.classes)
            require(in_tasks == self.classes, "detection.tasks must list `classes` in their order")


def _multiples(sizes: tuple[int, ...], factor: int) -> bool:
    return all(size % factor == 0 for size in sizes)
