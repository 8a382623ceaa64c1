"""BEVFusion behind the runtime's contract."""

from collections.abc import Iterator, Mapping

import numpy as np
import onnx
import torch
from torch import Tensor

from bevperc.errors import CapacityError
from bevperc.frame import LIDAR, Array, Camera, Frame, FrameWarning
from bevperc.models.base import Feed, Model, Motion, Preparation, Stage
from bevperc.models.bevfusion import checkpoint
from bevperc.models.bevfusion.boxes import finish_boxes
from bevperc.models.bevfusion.camera import BevPool, DepthNet, ImageEncoder
from bevperc.models.bevfusion.config import BevFusionConfig
from bevperc.models.bevfusion.fuser_heads import BOX_OUTPUTS, OWN_PREFIX, FuserHeads
from bevperc.models.bevfusion.lidar import LidarEncoder
from bevperc.models.bevfusion.lidar_config import PillarConfig, SparseEncoderConfig
from bevperc.models.bevfusion.lift import camera_matrices
from bevperc.models.bevfusion.own_head import import_head
from bevperc.models.bevfusion.pillars import PillarNet, PillarScatter
from bevperc.models.bevfusion.preparation import NOT_FINITE, CameraPreparation, LidarPreparation, PoolIndex
from bevperc.models.bevfusion.sample_cloud import sample_points
from bevperc.models.bevfusion.voxels import levels
from bevperc.models.layers.images import ResizeImages
from bevperc.result import Map, Result
from bevperc.tensors import Tensors

CAPACITY_MARGIN = 1.25  # What a refusal suggests, as a multiple of what the frame needed.


class BevFusion(Model):
    config: BevFusionConfig
    settings_behind = checkpoint.SETTINGS_BEHIND

    def __init__(self, config: BevFusionConfig) -> None:
        self.config = config
        self.images = ResizeImages(config) if config.camera else None
        self.strided_levels = levels(config)[1:] if isinstance(config.lidar, SparseEncoderConfig) else []
        preparations = self.preparations().values()
        self.inputs = {name: spec for step in preparations for name, spec in step.input_specs.items()}
        self.prepared = {name: spec for step in preparations for name, spec in step.output_specs.items()}
        if config.camera and config.lidar:
            stages = ("pillar_net", "pillar_scatter") if isinstance(config.lidar, PillarConfig) else ("lidar_encoder",)
            self.side_branch = ("prepare_lidar", *stages)
        self.own_outputs = {name: OWN_PREFIX + name for name in config.own_head.outputs} if config.own_head else {}
        self.results = (
            *(BOX_OUTPUTS if config.detection else ()),
            *(("map",) if config.map_grid else ()),
            *self.own_outputs.values(),
            *(name for name in (NOT_FINITE, "sites_needed") if name in self.prepared),
        )

    def feed(self, frame: Frame, motion: Motion | None) -> Feed:
        feed: dict[str, Array] = self.images.feed(frame.cameras) if self.images else {}
        if self.config.cloud:
            points = self._within_capacity(frame.points)
            feed["points"], feed["point_count"] = points, np.array([len(points)])
        return feed

    def _within_capacity(self, points: Array) -> Array:
        if len(points) > self.config.max_points:  # Points out of range must not take the place of those that count.
            for axis, (low, high) in enumerate(self.config.range.spans):
                points = points[(points[:, axis] >= low) & (points[:, axis] <= high)]
        if len(points) > self.config.max_points:
            raise CapacityError(
                f"frame.points has {len(points)} points in range, and the bundle has room for "
                f"{self.config.max_points}. Export it again with `max_points: {int(CAPACITY_MARGIN * len(points))}`."
            )
        return points

    def feed_calibration(self, cameras: Mapping[str, Camera | None]) -> Feed:
        if not self.config.camera:
            return {}
        return {"camera_matrices": camera_matrices([cameras[name] for name in self.config.cameras])}

    def preparations(self) -> dict[str, Preparation]:
        steps: dict[str, Preparation] = {}
        if self.config.camera:
            steps |= {"pool_index": PoolIndex(self.config), "prepare": CameraPreparation(self.config)}
        return steps | ({"prepare_lidar": LidarPreparation(self.config)} if self.config.lidar else {})

    def stages(self) -> dict[str, Stage]:
        config = self.config
        stages: dict[str, Stage] = {}
        if config.camera:
            stages |= {
                "image_encoder": ImageEncoder(config),
                "depth_net": DepthNet(config),
                "bev_pool": BevPool(config),
            }
        if isinstance(config.lidar, PillarConfig):
            stages |= {"pillar_net": PillarNet(config), "pillar_scatter": PillarScatter()}
        elif config.lidar:
            stages["lidar_encoder"] = LidarEncoder(config)
        return stages | {"fuser_heads": FuserHeads(config)}

    def for_checkpoint(self, weights: Tensors) -> "BevFusion":
        return BevFusion(checkpoint.for_checkpoint(self.config, weights))

    def with_imported_stages(self) -> tuple[Model, dict[str, onnx.ModelProto]]:
        if (head := self.config.own_head) is None:
            return self, {}
        with torch.device("meta"):
            graph = import_head(head, FuserHeads(self.config).features)
        names = tuple(value.name.removeprefix(OWN_PREFIX) for value in graph.graph.output if value.name != "map")
        config = self.config.model_copy(update={"own_head": head.model_copy(update={"outputs": names})})
        return BevFusion(config), {"own_head": graph}

    def sample_points(self, random: np.random.Generator) -> np.ndarray:
        return sample_points(self.config, random)

    def checkpoint_key(self, key: str) -> str:
        return checkpoint.checkpoint_key(self.config, key)

    def adapt_checkpoint(self, weights: Tensors) -> dict[str, Tensor]:
        return checkpoint.adapt_checkpoint(self.config, weights)

    def finish(self, results: Mapping[str, np.ndarray]) -> Result:
        if self.strided_levels:
            self._check_sites(results["sites_needed"][1:].tolist())
        head = self.config.map_grid
        return Result(
            boxes=finish_boxes(self.config, results) if self.config.detection else None,
            map=Map(results["map"], head.classes, (head.x[0], head.y[0]), head.cell) if head else None,
            warnings=tuple(self._warnings(results)),
            outputs={name: results[key] for name, key in self.own_outputs.items()},
        )

    def _check_sites(self, needed: list[int]) -> None:
        """Training has no such capacity, so dropping sites would change the answer."""
        lidar = self.config.lidar
        assert isinstance(lidar, SparseEncoderConfig)
        if any(count > level.capacity for count, level in zip(needed, self.strided_levels, strict=True)):
            # The levels after one that overflowed were counted from what fitted, so they may need as much more.
            factor = CAPACITY_MARGIN * max(
                n / level.capacity for n, level in zip(needed, self.strided_levels, strict=True)
            )
            enough = [min(round(growth * factor + 0.05, 1), 8.0) for growth in lidar.growths]
            raise CapacityError(
                f"frame.points makes {needed} sparse sites after the strided layers, and the bundle has room for "
                f"{[level.capacity for level in self.strided_levels]}. Export it again with "
                f"`lidar: {{site_capacity: {enough}}}`."
            )

    def _warnings(self, results: Mapping[str, np.ndarray]) -> Iterator[FrameWarning]:
        if NOT_FINITE in results and (count := results[NOT_FINITE].item()):
            yield FrameWarning(f"{count} points with NaN or infinity were dropped.", "points_not_finite", LIDAR)
        if (lidar := self.config.lidar) and (needed := int(results["sites_needed"][0])) > lidar.max_voxels:
            text = (
                f"{needed - lidar.max_voxels} of {needed} voxels were dropped, as in training. Raise lidar.max_voxels."
            )
            yield FrameWarning(text, "voxels_dropped", LIDAR)
