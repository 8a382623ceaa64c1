"""BEVFusion's settings. The defaults are the published models'. Lengths are in metres."""

import math
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from bevperc.config.backbones import ResNetConfig, SwinConfig
from bevperc.config.fields import MapGrid, Positive, Range, Settings, Span, Strict, Width, require, steps
from bevperc.config.model import ModelConfig
from bevperc.config.points import PointConfig
from bevperc.frame import MAX_POINTS
from bevperc.models.bevfusion.decoder_config import ResNetDecoderConfig, SecondConfig, SecondFpnConfig
from bevperc.models.bevfusion.head_config import (
    BoxConvention,
    CenterHeadConfig,
    MapConfig,
    OwnHeadConfig,
    TransFusionConfig,
)
from bevperc.models.bevfusion.lidar_config import MAX_INDEX, PillarConfig, SparseEncoderConfig
from bevperc.models.bevfusion.lineages import LINEAGES

LSS_FPN_STRIDE = 8  # Image pixels to a feature of GeneralizedLSSFPN.
COARSEST_STRIDE = 32  # The same for a backbone's last map.
MAX_BEV_SIDE = 2048
MAX_DEPTH_BINS = 1024


class CameraConfig(Strict):
    backbone: Annotated[SwinConfig | ResNetConfig, Field(discriminator="type")] = SwinConfig()
    neck: SecondFpnConfig | None = None  # It reads the backbone's last maps. By default, GeneralizedLSSFPN does.
    neck_width: Width = 256
    neck_aligns_corners: bool = False
    lift: Literal["lss", "depth-lss"]
    wide_depth_net: bool = False  # AWML's, which has no biases either. Export sets it from the checkpoint's keys.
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
    def feature_width(self) -> int:
        return sum(self.neck.widths) if self.neck else self.neck_width

    @property
    def feature_stride(self) -> int:
        return round(COARSEST_STRIDE / self.neck.upsample[-1]) if self.neck else LSS_FPN_STRIDE

    @property
    def bins(self) -> int:
        """As `torch.arange` counts them."""
        count = (self.depth[1] - self.depth[0]) / self.depth_step
        require(count <= MAX_DEPTH_BINS, f"camera.depth and camera.depth_step give over {MAX_DEPTH_BINS} bins")
        return math.ceil(count)


class BevFusionConfig(ModelConfig):
    model: Literal["bevfusion"]
    lineage: str = "mit"  # Export sets it from the checkpoint's keys.
    box_convention: BoxConvention | None = None  # By default, that of the lineage's nuScenes dataset.
    range: Range
    points: PointConfig = PointConfig()
    max_points: int = Field(default=2**20, ge=1, le=MAX_POINTS)
    camera: CameraConfig | None = None
    lidar: Annotated[SparseEncoderConfig | PillarConfig, Field(discriminator="type")] | None = None
    fuser_width: Width = 256
    fuser_kernel: Literal[1, 3, 5, 7] = 3
    decoder: Annotated[SecondConfig | ResNetDecoderConfig, Field(discriminator="type")] | None
    detection: Annotated[TransFusionConfig | CenterHeadConfig, Field(discriminator="type")] | None = None
    map: MapConfig | None = None
    own_head: OwnHeadConfig | None = None

    @property
    def cloud(self) -> PointConfig | None:
        return self.points if self.lidar or (self.camera and self.camera.lift == "depth-lss") else None

    @property
    def cloud_range(self) -> Range:
        return self.range

    @property
    def map_grid(self) -> MapGrid | None:
        return self.map or (self.own_head.map if self.own_head else None)

    @property
    def extent(self) -> float:
        return max(map(abs, self.range.x + self.range.y))

    @property
    def convention(self) -> BoxConvention:
        return self.box_convention or LINEAGES[self.lineage].box_convention

    @property
    def feature_size(self) -> tuple[int, int]:
        assert self.images and self.camera
        (height, width), stride = self.images.input_size, self.camera.feature_stride
        return height // stride, width // stride

    @property
    def pool_shape(self) -> tuple[int, int]:
        assert self.camera
        pairs = zip(self.range.spans, self.camera.cell_sides, strict=False)
        x, y = (steps(span, side, "range and camera.cell") for span, side in pairs)
        return x, y

    @property
    def fused_shape(self) -> tuple[int, int]:
        """That of the BEV map which the decoder reads."""
        if self.camera:
            return self.pool_shape[0] // self.camera.downsample, self.pool_shape[1] // self.camera.downsample
        assert self.lidar
        return self.lidar.bev_shape(self.range)

    @property
    def bev_shape(self) -> tuple[int, int]:
        """That of the BEV map which the heads read."""
        return self.decoder.output_shape(self.fused_shape) if self.decoder else self.fused_shape

    @property
    def bev_cell(self) -> tuple[float, float]:
        """The sides of that map's cells. It starts at the range's corner, but need not end at the other."""
        if self.camera:
            (x, y), stride = self.camera.cell_sides, float(self.camera.downsample)
        else:
            assert self.lidar
            (x, y, _), stride = self.lidar.voxel_size, self.lidar.stride
        stride *= self.decoder.stride if self.decoder else 1
        return x * stride, y * stride

    def consequences(self) -> list[str]:
        (rows, columns), (along_x, along_y) = self.bev_shape, self.bev_cell
        lines = [f"The heads read a BEV map of {rows} x {columns} cells of {along_x:.4g} x {along_y:.4g} m."]
        if self.detection:
            whose = "as stated" if self.box_convention else f"as {self.lineage}'s own datasets have it"
            lines.append(f"The head's boxes have {self.convention}, {whose}.")
        return super().consequences() + lines

    def answer_settings(self) -> Settings:
        settings = super().answer_settings()
        unused = [
            "lineage",
            "max_points",
            "lidar.site_capacity",
            "camera.wide_depth_net",
            "lidar.encoding.",
            "own_head",
        ]
        unused += [] if self.cloud else ["points.", "range.z"]
        unused += [] if self.camera and self.lidar else ["fuser_"]
        settings = {key: value for key, value in settings.items() if not key.startswith(("box_convention", *unused))}
        if self.camera:
            settings["camera.cell"] = self.camera.cell_sides
        if isinstance(lidar := self.lidar, SparseEncoderConfig):
            settings["lidar.layers"], settings["lidar.blocks"] = lidar.grids(self.range)[0][2], lidar.stage_blocks
            settings["lidar.output_width"] = lidar.output_width or lidar.widths[-1]
            settings["lidar.paddings"] = lidar.stage_paddings
            settings["lidar.encoding"] = lidar.encoding and lidar.encoding.octaves  # The checkpoint has its bounds.
        if isinstance(self.decoder, SecondConfig):
            settings["decoder.neck_width"] = self.decoder.neck.widths
        if isinstance(head := self.detection, TransFusionConfig):
            settings["detection.ffn_width"] = head.ffn_width or 2 * head.width
            settings["detection.no_peak_test"] = sorted(head.no_peak_test)
        elif head:
            settings["detection.tasks"] = [
                (task.classes, task.nms_squared_distance, task.scales, max(task.score_threshold, head.score_threshold))
                for task in head.tasks
            ]
        return settings

    @field_validator("lidar", mode="before")
    @classmethod
    def _sparse_by_default(cls, lidar: Any) -> Any:
        return {"type": "sparse"} | lidar if isinstance(lidar, dict) else lidar

    @field_validator("box_convention", mode="before")
    @classmethod
    def _by_lineage(cls, convention: Any) -> Any:
        if isinstance(convention, str):
            require(convention in LINEAGES, "give mit, mmdet3d, or a mapping of origin, sizes and yaw")
            return LINEAGES[convention].box_convention
        return convention

    @model_validator(mode="after")
    def _parts_agree(self) -> "BevFusionConfig":
        require(self.lineage in LINEAGES, f"lineage must be one of {', '.join(LINEAGES)}")
        require(self.camera or self.lidar, "give `camera`, `lidar` or both")
        require(self.detection or self.map or self.own_head, "give at least one of `detection`, `map` and `own_head`")
        require(not (self.map and self.own_head and self.own_head.map), "give `map` or `own_head.map`, not both")
        require(bool(self.camera) == bool(self.cameras), "camera, images and cameras go together")
        require(bool(self.detection) == bool(self.classes), "detection and classes go together")
        if self.camera:
            self._check_camera(self.camera)
        if self.lidar:
            self._check_lidar(self.lidar)
        sides = self.fused_shape + self.bev_shape + (self.map_grid.shape if self.map_grid else ())
        require(max(sides) <= MAX_BEV_SIDE, f"range and map must give at most {MAX_BEV_SIDE} cells a side")
        if self.detection:
            self._check_detection(self.detection)
        return self

    def _check_camera(self, camera: CameraConfig) -> None:
        assert self.images
        (height, width), stride = self.images.input_size, camera.feature_stride
        require(height % stride == width % stride == 0, f"images.input_size must be multiples of {stride}")
        if camera.neck:
            maps = 3 if isinstance(camera.backbone, SwinConfig) else 4
            require(len(camera.neck.widths) <= maps, f"camera.neck can read at most {maps} of the backbone's maps")
            strides = [COARSEST_STRIDE >> level for level in reversed(range(len(camera.neck.widths)))]
            joined = camera.neck.output_shape([(math.ceil(height / s), math.ceil(width / s)) for s in strides])
            require(joined == self.feature_size, f"images.input_size must be multiples of {COARSEST_STRIDE}")
        require(camera.lift == "lss" or stride == LSS_FPN_STRIDE, "a depth-lss lift needs features at stride 8")
        require(
            all(side % camera.downsample == 0 for side in self.pool_shape), "range and camera.cell give an odd grid"
        )
        points = len(self.cameras) * math.prod(self.feature_size) * camera.bins
        require(points < MAX_INDEX, "cameras, images.input_size and camera.depth_step give too many points")

    def _check_lidar(self, lidar: SparseEncoderConfig | PillarConfig) -> None:
        lidar.check(self.range)
        require(
            lidar.resample or lidar.bev_shape(self.range) == self.fused_shape,
            f"range and lidar.voxel_size give a BEV map of {lidar.bev_shape(self.range)}, but camera.cell gives "
            f"{self.fused_shape}. If training resized the first, set lidar.resample",
        )
        if isinstance(lidar, SparseEncoderConfig) and (encoding := lidar.encoding):
            fits = len(encoding.low) == len(encoding.high) == len(self.points.columns)
            require(fits, "lidar.encoding needs a low and a high value for each of points.columns")

    def _check_detection(self, head: TransFusionConfig | CenterHeadConfig) -> None:
        require(head.proposals <= math.prod(self.bev_shape), "detection.proposals exceeds the BEV map's cells")
        if isinstance(head, TransFusionConfig):
            require(set(head.no_peak_test) <= set(self.classes), "detection.no_peak_test names an unknown class")
            clustered = {name for cluster in head.nms_clusters or () for name in cluster.classes}
            require(clustered <= set(self.classes), "detection.nms_clusters names an unknown class")
        else:
            in_tasks = tuple(name for task in head.tasks for name in task.classes)
            require(in_tasks == self.classes, "detection.tasks must list `classes` in their order")
