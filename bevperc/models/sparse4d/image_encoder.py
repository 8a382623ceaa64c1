"""Sparse4D's first stage: ResNet and FPN."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bevperc.models.base import Stage
from bevperc.models.layers.images import Normalize
from bevperc.models.layers.resnet import ResNet
from bevperc.models.sparse4d.config import Sparse4DConfig

LEVELS = 4
FIRST_STRIDE = 4


class ImageEncoder(Stage):
    """uint8 `[cameras, height, width, 3]` to `[cameras, pixels of every level, channels]`."""

    inputs = ("images",)
    outputs = ("features",)
    per_camera = True

    def __init__(self, config: Sparse4DConfig) -> None:
        super().__init__()
        self.normalize = Normalize(config.images)
        self.backbone = ResNet(config.backbone)
        width = config.width
        self.lateral_convs = nn.ModuleList(nn.Conv2d(channels, width, 1) for channels in self.backbone.channels)
        self.fpn_convs = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(LEVELS))

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        maps = self.backbone(self.normalize(images))
        laterals = [conv(level) for conv, level in zip(self.lateral_convs, maps, strict=True)]
        for level in reversed(range(LEVELS - 1)):
            laterals[level] += F.interpolate(laterals[level + 1], size=laterals[level].shape[2:])
        pyramid = [conv(lateral) for conv, lateral in zip(self.fpn_convs, laterals, strict=True)]
        return {"features": torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in pyramid], dim=1)}
