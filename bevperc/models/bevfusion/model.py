"""BEVFusion behind the runtime's contract."""

from collections.abc import Iterator, Mapping

import numpy as np
from torch import Tensor

from bevperc.config import BevFusionConfig
from bevperc.frame import Array, Camera, Frame
from bevperc.models.base import Feed, Model, Motion, Preparation, Stage
from bevperc.models.bevfusion import checkpoint
from bevperc.models.bevfusion.boxes import finish_boxes
from bevperc.models.bevfusion.camera import BevPool, DepthNet, ImageEncoder
from bevperc.models.bevfusion.fuser_heads import BOX_OUTPUTS, OWN_PREFIX, FuserHeads
from bevperc.models.bevfusion.lidar import LidarEncoder
from bevperc.models.bevfusion.lift import camera_matrices
from bevperc.models.bevfusion.preparation import CameraPreparation, LidarPreparation, PoolIndex
from bevperc.models.bevfusion.voxels import levels
from bevperc.models.images import ResizeImages
from bevperc.result import Map, Result
from bevperc.tensors import Tensors

TALLIES = ("points_given", "points_not_finite", "sites_needed")


class BevFusion(Model):
    config: BevFusionConfig
    settings_behind = checkpoint.SETTINGS_BEHIND

    def __init__(self, config: BevFusionConfig) -> None:
        self.config = config
        self.images = ResizeImages(config) if config.camera else None
        self.levels = levels(config) if config.lidar else []
        self.inputs, self.prepared, self.state = {}, {}, {}
        for step in self.preparations().values():
            self.inputs, self.prepared = {**self.inputs, **step.input_specs}, {**self.prepared, **step.output_specs}
        self.side_branch = ("prepare_lidar", "lidar_encoder") if config.camera and config.lidar else ()
        self.own_outputs = {name: OWN_PREFIX + name for name in config.own_head.outputs} if config.own_head else {}
        self.results = (
            *(BOX_OUTPUTS if config.detection else ()),
            *(("map",) if config.map_grid else ()),
            *self.own_outputs.values(),
            *(name for name in TALLIES if name in self.prepared),
        )

    def feed(self, frame: Frame, motion: Motion | None) -> Feed:
        feed: dict[str, Array] = {}
        if self.images:
            feed |= self.images.feed(frame.cameras)
        if self.config.cloud:
            points, capacity = frame.points, self.config.max_points
            assert points is not None
            if len(points) > capacity:  # Points out of range must not take the place of those that count.
                for axis, (low, high) in enumerate(self.config.range.spans):
                    points = points[~((points[:, axis] < low) | (points[:, axis] > high))]
            feed["points"], feed["point_count"] = points[:capacity], np.array([len(points)])
        return feed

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
        if config.lidar:
            stages["lidar_encoder"] = LidarEncoder(config)
        return stages | {"fuser_heads": FuserHeads(config)}

    def for_checkpoint(self, weights: Tensors) -> "BevFusion":
        return BevFusion(self.config.model_copy(update={"lineage": checkpoint.lineage_of(weights)}))

    def checkpoint_key(self, key: str) -> str:
        return checkpoint.checkpoint_key(self.config, key)

    def adapt_checkpoint(self, weights: Tensors) -> dict[str, Tensor]:
        return checkpoint.adapt_checkpoint(self.config, weights)

    def finish(self, results: Mapping[str, np.ndarray]) -> Result:
        head = self.config.map_grid
        return Result(
            boxes=finish_boxes(self.config, results) if self.config.detection else None,
            map=Map(results["map"], head.classes, (head.x[0], head.y[0]), head.cell) if head else None,
            warnings=tuple(self._warnings(results)),
            outputs={name: results[key] for name, key in self.own_outputs.items()},
        )

    def _warnings(self, results: Mapping[str, np.ndarray]) -> Iterator[str]:
        config = self.config
        if not config.cloud:
            return
        if (given := results["points_given"].item()) > config.max_points:
            yield f"The last {given - config.max_points} of {given} points in range were dropped. Raise max_points."
        if count := results["points_not_finite"].item():
            yield f"{count} points with NaN or infinity were dropped."
        if config.lidar:
            for index, (needed, level) in enumerate(zip(results["sites_needed"].tolist(), self.levels, strict=True)):
                what = f"sites after strided layer {index}" if index else "voxels"
                setting = f"site_capacity[{index - 1}]" if index else "max_voxels"
                if needed > level.capacity:
                    yield f"{needed - level.capacity} of {needed} {what} were dropped. Raise lidar.{setting}."
