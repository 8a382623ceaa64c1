"""BEVFusion's settings. The defaults are the published models'. Lengths are in metres."""

import math
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, model_validator

from bevperc.config.common import (
    Fraction,
    ImageConfig,
    ModelConfig,
    Names,
    Positive,
    ResNetConfig,
    SomeNames,
    Strict,
    TopK,
)

FEATURE_STRIDE = 8  # Image pixels to a lifted feature.
LIDAR_STRIDE = 8  # Voxels to a cell of the LiDAR's BEV map.
MAX_BEV_SIDE = 2048
MAX_INDEX = 2**31 - 2  # Voxel keys and frustum points are numbered in int32.


def _ascending(span: tuple[float, float]) -> tuple[float, float]:
    if span[0] >= span[1]:
        raise ValueError("give the lower end first")
    return span


Span = Annotated[tuple[float, float], AfterValidator(_ascending)]
Width = Annotated[int, Field(ge=1, le=1024)]
Count = Annotated[int, Field(ge=1, le=32)]
Growth = Annotated[float, Field(gt=0, le=8)]
Lineage = Literal["mit", "mmdet3d", "mmdet3d-converted"]


def steps(span: Span, step: float, fields: str = "a range and its step") -> int:
    count = (span[1] - span[0]) / step
    if abs(count - round(count)) > 1e-3 or round(count) < 1:
        raise ValueError(f"{fields} disagree: {list(span)} is not a whole number of steps of {step}")
    return round(count)


class Range(Strict):
    x: Span
    y: Span
    z: Span

    @property
    def spans(self) -> tuple[Span, Span, Span]:
        return self.x, self.y, self.z


class SwinConfig(Strict):
    type: Literal["swin"] = "swin"
    width: Width = 96
    depths: tuple[Count, Count, Count, Count] = (2, 2, 6, 2)
    heads: tuple[Count, Count, Count, Count] = (3, 6, 12, 24)
    window: Count = 7

    @model_validator(mode="after")
    def _heads_divide(self) -> "SwinConfig":
        if any(self.width * 2**level % heads for level, heads in enumerate(self.heads)):
            raise ValueError("heads must divide each stage's width")
        return self


class CameraConfig(Strict):
    backbone: Annotated[SwinConfig | ResNetConfig, Field(discriminator="type")] = SwinConfig()
    neck_width: Width = 256
    lift: Literal["lss", "depth-lss"]
    depth: Span = (1.0, 60.0)
    depth_step: Positive = 0.5
    width: Width = 80
    cell: Positive
    z: Span = (-10.0, 10.0)
    downsample: Literal[1, 2] = 2

    @property
    def bins(self) -> int:
        return steps(self.depth, self.depth_step, "camera.depth and camera.depth_step")


class LidarConfig(Strict):
    voxel_size: tuple[Positive, Positive, Positive]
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


class TransFusionConfig(Strict):
    type: Literal["transfusion"]
    box_range: Range
    width: int = Field(default=128, ge=8, le=1024, multiple_of=8)
    proposals: TopK = 200
    no_peak_test: Names = ()


class CenterTask(Strict):
    classes: SomeNames
    nms_squared_distance: Positive | None = None  # Without it, boxes are suppressed by overlap.
    nms_scales: tuple[Positive, ...] | None = None

    @model_validator(mode="after")
    def _a_scale_for_each_class(self) -> "CenterTask":
        if self.nms_scales is not None and len(self.nms_scales) != len(self.classes):
            raise ValueError("nms_scales needs one number for each of the task's classes")
        return self


class CenterHeadConfig(Strict):
    type: Literal["center"]
    box_range: Range
    tasks: Annotated[tuple[CenterTask, ...], Field(min_length=1)]
    width: Width = 64
    proposals: TopK = 500
    score_threshold: Fraction = 0.1
    nms_overlap: Fraction = 0.2
    boxes_per_task: TopK = 83


class MapConfig(Strict):
    type: Literal["conv", "aspp"] = "conv"
    classes: SomeNames
    x: Span
    y: Span
    cell: Positive
    widths: tuple[Width, Width, Width, Width] = (256, 256, 128, 128)  # Of the ASPP head's decoder.

    @property
    def shape(self) -> tuple[int, int]:
        return steps(self.x, self.cell, "map.x and map.cell"), steps(self.y, self.cell, "map.y and map.cell")


class BevFusionConfig(ModelConfig):
    model: Literal["bevfusion"]
    lineage: Lineage = "mit"  # Export sets it from the checkpoint's keys.
    range: Range
    max_points: int = Field(default=2**20, ge=1, le=2**24)
    images: ImageConfig | None = None
    camera: CameraConfig | None = None
    lidar: LidarConfig | None = None
    fuser_width: Width = 256
    decoder: Annotated[SecondConfig | ResNetDecoderConfig, Field(discriminator="type")] | None
    detection: Annotated[TransFusionConfig | CenterHeadConfig, Field(discriminator="type")] | None = None
    map: MapConfig | None = None

    @property
    def point_range(self) -> Range | None:
        """Where points are read, or None if they are not."""
        return self.range if self.lidar or (self.camera and self.camera.lift == "depth-lss") else None

    @property
    def feature_size(self) -> tuple[int, int]:
        assert self.images
        return self.images.input_size[0] // FEATURE_STRIDE, self.images.input_size[1] // FEATURE_STRIDE

    @property
    def pool_shape(self) -> tuple[int, int]:
        assert self.camera
        x, y = (steps(span, self.camera.cell, "range and camera.cell") for span in self.range.spans[:2])
        return x, y

    @property
    def voxel_shape(self) -> tuple[int, int, int]:
        assert self.lidar
        pairs = zip(self.range.spans, self.lidar.voxel_size, strict=True)
        x, y, z = (steps(span, size, "range and lidar.voxel_size") for span, size in pairs)
        return x, y, z

    @property
    def bev_shape(self) -> tuple[int, int]:
        """Of the map that the heads read. It spans `range`."""
        shape, stride = (self.pool_shape, self.camera.downsample) if self.camera else (self.voxel_shape, LIDAR_STRIDE)
        return shape[0] // stride, shape[1] // stride

    @model_validator(mode="after")
    def _parts_agree(self) -> "BevFusionConfig":
        _require(self.camera or self.lidar, "give `camera`, `lidar` or both")
        _require(self.detection or self.map, "give `detection`, `map` or both")
        _require(bool(self.camera) == bool(self.images) == bool(self.cameras), "camera, images and cameras go together")
        _require(bool(self.detection) == bool(self.classes), "detection and classes go together")
        if self.camera and self.images:
            _require(_multiples(self.images.input_size, FEATURE_STRIDE), "images.input_size must be multiples of 8")
            _require(_multiples(self.pool_shape, self.camera.downsample), "range and camera.cell give an odd grid")
            points = len(self.cameras) * math.prod(self.feature_size) * self.camera.bins
            _require(points < MAX_INDEX, "cameras, images.input_size and camera.depth_step give too many points")
        if self.lidar:
            self._check_voxels(self.lidar)
        stride = 2 if self.decoder else 1
        _require(
            _multiples(self.bev_shape, stride), f"range gives a BEV map of {self.bev_shape}; the decoder halves it"
        )
        sides = self.bev_shape + (self.map.shape if self.map else ())
        _require(max(sides) <= MAX_BEV_SIDE, f"range and map must give at most {MAX_BEV_SIDE} cells a side")
        if self.detection:
            self._check_detection(self.detection)
        return self

    def _check_voxels(self, lidar: LidarConfig) -> None:
        x, y, z = self.voxel_shape
        gives = f"range and lidar.voxel_size give {x} x {y} x {z} voxels"
        _require(_multiples((x, y), LIDAR_STRIDE), f"{gives}; x and y must be multiples of {LIDAR_STRIDE}")
        _require(z >= 24, f"{gives}; the encoder needs at least 24 along z")
        _require((x + 2) * (y + 2) * (z + 3) < MAX_INDEX, f"{gives}, which is too many")
        values = lidar.max_voxels * max(lidar.site_capacity) * max(lidar.widths)
        _require(values < MAX_INDEX / 2, "lidar.max_voxels, site_capacity and widths give too large a tensor")
        fits = lidar.resample or (x // LIDAR_STRIDE, y // LIDAR_STRIDE) == self.bev_shape
        _require(fits, f"{gives}, but camera.cell gives a BEV map of {self.bev_shape}, which is not an eighth of that")

    def _check_detection(self, head: TransFusionConfig | CenterHeadConfig) -> None:
        _require(head.proposals <= math.prod(self.bev_shape), "detection.proposals exceeds the BEV map's cells")
        if isinstance(head, TransFusionConfig):
            _require(set(head.no_peak_test) <= set(self.classes), "detection.no_peak_test names an unknown class")
        else:
            in_tasks = tuple(name for task in head.tasks for name in task.classes)
            _require(in_tasks == self.classes, "detection.tasks must list `classes` in their order")


def _multiples(sizes: tuple[int, ...], factor: int) -> bool:
    return all(size % factor == 0 for size in sizes)


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)
