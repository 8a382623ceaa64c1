"""Sparse4D behind the runtime's contract."""

from collections.abc import Mapping

import numpy as np
import onnx
from torch import Tensor

from bevperc.frame import Camera, Frame
from bevperc.models.base import Feed, Model, Motion, Preparation, Stage
from bevperc.models.layers.images import ResizeImages, projection
from bevperc.models.sparse4d import checkpoint
from bevperc.models.sparse4d.bank import bank_state
from bevperc.models.sparse4d.config import Sparse4DConfig
from bevperc.models.sparse4d.decoder import Decoder, box_outputs
from bevperc.models.sparse4d.image_encoder import ImageEncoder
from bevperc.models.sparse4d.migration import scale_by_live_cameras
from bevperc.result import Boxes, Result
from bevperc.tensors import Tensors, TensorSpec

MASKED = np.zeros((3, 4))  # A projection that sees nothing.


class Sparse4D(Model):
    config: Sparse4DConfig
    settings_behind = checkpoint.SETTINGS_BEHIND

    def __init__(self, config: Sparse4DConfig) -> None:
        self.config = config
        self.images = ResizeImages(config)
        self.views, self.longest_gap = config.views, config.longest_gap
        self.inputs = {
            **self.images.input_specs,
            "projections": TensorSpec("float32", (len(config.cameras), 3, 4)),
            "seconds": TensorSpec("float32", (1,)),
            "previous_to_current": TensorSpec("float32", (3, 4)),
            "bank_filled": TensorSpec("bool", (1,)),
        }
        self.prepared = self.images.output_specs
        self.state = bank_state(config)
        self.results = box_outputs(config)

    def feed(self, frame: Frame, motion: Motion | None) -> Feed:
        return {
            **self.images.feed(frame.cameras),
            "seconds": np.array([motion.seconds if motion else 0.0]),
            "previous_to_current": motion.previous_to_current[:3] if motion else np.eye(3, 4),
            "bank_filled": np.array([motion is not None]),
        }

    def feed_calibration(self, cameras: Mapping[str, Camera | None]) -> Feed:
        pairs = [(view, cameras[name]) for name, view in self.views.items()]
        return {"projections": np.array([projection(view, camera) if camera else MASKED for view, camera in pairs])}

    def preparations(self) -> dict[str, Preparation]:
        return {"prepare": ResizeImages(self.config)}

    def stages(self) -> dict[str, Stage]:
        return {"image_encoder": ImageEncoder(self.config), "decoder": Decoder(self.config)}

    def checkpoint_key(self, key: str) -> str:
        return checkpoint.checkpoint_key(self.config, key)

    def adapt_checkpoint(self, weights: Tensors) -> dict[str, Tensor]:
        return checkpoint.adapt_checkpoint(self.config, weights)

    def upgrade_graph(self, stage: str, graph: onnx.ModelProto, format_version: int) -> None:
        if (stage, format_version) == ("decoder", 1):
            scale_by_live_cameras(graph)

    def finish(self, results: Mapping[str, np.ndarray]) -> Result:
        order = np.argsort(-results["scores"], kind="stable")
        columns = results["boxes"][order]
        track_ids = confirmed = None
        if "track_ids" in results:
            track_ids = results["track_ids"][order]
            # Upstream counts the class scores that pass, then keeps that many boxes by final score.
            confirmed = np.arange(len(order)) < (results["class_scores"] >= self.config.tracking_threshold).sum()
        boxes = Boxes(
            centers=columns[:, 0:3].copy(),
            sizes=columns[:, 3:6].copy(),
            yaws=np.arctan2(columns[:, 6], columns[:, 7]),
            velocities=columns[:, 8:10].copy(),
            scores=results["scores"][order],
            labels=results["labels"][order],
            track_ids=track_ids,
            confirmed=confirmed,
        )
        return Result(boxes)
