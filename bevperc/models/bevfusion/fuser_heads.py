"""BEVFusion's last stage: fuse the branches' BEV maps, decode them, and run the heads."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bevperc.models.base import RowSet, Stage
from bevperc.models.bevfusion.config import BevFusionConfig
from bevperc.models.bevfusion.decoder_config import SecondConfig
from bevperc.models.bevfusion.decoders import ResNetDecoder, Second
from bevperc.models.bevfusion.detection import CenterHead, TransFusionHead
from bevperc.models.bevfusion.head_config import TransFusionConfig
from bevperc.models.bevfusion.segmentation import AsppMapHead, ConvMapHead
from bevperc.models.layers.blocks import conv_bn_relu
from bevperc.tensors import TensorSpec

BOX_OUTPUTS = ("boxes", "scores", "labels")
FEATURES = "bev_features"  # What the heads read, for the user's own.
OWN_PREFIX = "own/"  # Keeps that head's tensors apart from ours.


class FuserHeads(Stage):
    def __init__(self, config: BevFusionConfig) -> None:
        super().__init__()
        branches = {}
        if config.camera:
            branches["camera_bev"] = config.camera.width
        if config.lidar:
            branches["lidar_bev"] = config.lidar.bev_width(config.range)
        self.inputs, self.shape = tuple(branches), config.fused_shape
        self.outputs = (
            *(BOX_OUTPUTS if config.detection else ()),
            *(["map"] if config.map else []),
            *([FEATURES] if config.own_head else []),
        )
        self.row_sets = (RowSet("boxes", BOX_OUTPUTS),) if config.detection else ()

        width = sum(branches.values())
        self.trunk = nn.Sequential()
        if len(branches) > 1:
            self.trunk.add_module("fuser", conv_bn_relu(width, config.fuser_width, config.fuser_kernel))
            width = config.fuser_width
        if settings := config.decoder:
            decoder = Second(settings, width) if isinstance(settings, SecondConfig) else ResNetDecoder(settings, width)
            self.trunk.add_module("decoder", decoder)
            width = decoder.channels
        self.features = TensorSpec("float32", (1, width, *config.bev_shape))

        self.detection: nn.Module | None = None
        self.map: nn.Module | None = None
        if isinstance(config.detection, TransFusionConfig):
            self.detection = TransFusionHead(config, config.detection, width)
        elif config.detection:
            self.detection = CenterHead(config, config.detection, width)
        if config.map:
            self.map = (AsppMapHead if config.map.type == "aspp" else ConvMapHead)(config, config.map, width)

    def forward(self, **branches: Tensor) -> dict[str, Tensor]:
        maps = [branches[name] for name in self.inputs]
        maps = [bev if bev.shape[2:] == self.shape else F.interpolate(bev, self.shape, mode="bilinear") for bev in maps]
        bev = self.trunk(torch.cat(maps, dim=1))
        outputs = self.detection(bev) if self.detection else {}
        if self.map:
            outputs["map"] = self.map(bev)
        if FEATURES in self.outputs:
            outputs[FEATURES] = bev.float()
        return outputs
