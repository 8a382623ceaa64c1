"""The camera branch's three stages."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bevperc.config.backbones import SwinConfig
from bevperc.models.base import Stage
from bevperc.models.bevfusion.config import BevFusionConfig, CameraConfig
from bevperc.models.bevfusion.decoders import SecondFpn
from bevperc.models.layers.blocks import NormedLayer, conv_bn_relu
from bevperc.models.layers.half import FromGeometry
from bevperc.models.layers.images import Normalize
from bevperc.models.layers.resnet import ResNet
from bevperc.models.layers.swin import Swin
from bevperc_plugins import pool_to_bev

DEPTH_FEATURES = 64


class LssFpn(nn.Module):
    """GeneralizedLSSFPN, from three maps down to one at stride 8."""

    def __init__(self, config: CameraConfig, inputs: Sequence[int]) -> None:
        super().__init__()
        (fine, middle, coarse), width = inputs, config.neck_width
        self.align_corners = config.neck_aligns_corners
        self.lateral_convs = nn.ModuleList(conv_bn_relu(n, width, 1) for n in (fine + width, middle + coarse))
        self.fpn_convs = nn.ModuleList(conv_bn_relu(width, width) for _ in range(2))

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        *finer, features = maps
        for level in (1, 0):
            size = finer[level].shape[2:]
            features = F.interpolate(features, size, mode="bilinear", align_corners=self.align_corners)
            features = self.fpn_convs[level](self.lateral_convs[level](torch.cat([finer[level], features], dim=1)))
        return features


class ImageEncoder(Stage):
    inputs = ("images",)
    outputs = ("image_features",)
    per_camera = True

    def __init__(self, config: BevFusionConfig) -> None:
        super().__init__()
        assert config.camera and config.images
        camera, size = config.camera, config.images.input_size
        self.normalize = Normalize(config.images)
        self.backbone = (
            Swin(camera.backbone, size) if isinstance(camera.backbone, SwinConfig) else ResNet(camera.backbone)
        )
        self.maps = len(camera.neck.widths) if camera.neck else 3
        channels = self.backbone.channels[-self.maps :]
        self.neck = SecondFpn(camera.neck, channels) if camera.neck else LssFpn(camera, channels)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {"image_features": self.neck(self.backbone(self.normalize(images))[-self.maps :])}


class FromOneChannel(nn.Conv2d):
    """A 1x1 convolution of one channel. As a multiply and an add, `torch.compile` fuses it with what follows."""

    def __init__(self, outputs: int, *, bias: bool) -> None:
        super().__init__(1, outputs, 1, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        if torch.onnx.is_in_onnx_export() or self.bias is None:  # Folding its batch norm gives it a bias.
            return super().forward(x)
        return (x[:, 0, :, :, None] * self.weight.flatten() + self.bias).permute(0, 3, 1, 2)


class DepthNet(Stage):
    """Each feature pixel's distribution over depth and its context, both channels-last."""

    outputs = ("depth", "context")
    per_camera = True
    depthnet: nn.Module

    def __init__(self, config: BevFusionConfig) -> None:
        super().__init__()
        camera = config.camera
        assert camera
        width, self.parts = camera.feature_width, [camera.bins, camera.width]
        if camera.lift == "lss":
            self.inputs, self.depthnet = ("image_features",), nn.Conv2d(width, sum(self.parts), 1)
            return
        self.inputs = ("image_features", "depth_images")
        joined, bias = DEPTH_FEATURES + width, not camera.wide_depth_net
        hidden = joined if camera.wide_depth_net else width
        self.dtransform = FromGeometry(
            NormedLayer(FromOneChannel(8, bias=bias)),
            conv_bn_relu(8, 32, 5, stride=4, bias=bias),
            conv_bn_relu(32, DEPTH_FEATURES, 5, stride=2, bias=bias),
        )
        self.depthnet = nn.Sequential(
            conv_bn_relu(joined, hidden, bias=bias),
            conv_bn_relu(hidden, hidden, bias=bias),
            nn.Conv2d(hidden, sum(self.parts), 1),
        )

    def forward(self, image_features: Tensor, depth_images: Tensor | None = None) -> dict[str, Tensor]:
        if depth_images is not None:
            image_features = torch.cat([self.dtransform(depth_images), image_features], dim=1)
        logits, context = self.depthnet(image_features).permute(0, 2, 3, 1).split(self.parts, dim=3)
        return {"depth": logits.softmax(3), "context": context}


class BevPool(Stage):
    inputs = ("context", "depth", "pool_order", "pool_ends")
    outputs = ("camera_bev",)

    def __init__(self, config: BevFusionConfig) -> None:
        super().__init__()
        assert config.camera
        self.shape, width = config.pool_shape, config.camera.width
        strides = (1, 2, 1) if config.camera.downsample == 2 else ()
        self.downsample = nn.Sequential(*(conv_bn_relu(width, width, stride=stride) for stride in strides))

    def forward(self, context: Tensor, depth: Tensor, pool_order: Tensor, pool_ends: Tensor) -> dict[str, Tensor]:
        pooled = pool_to_bev(context.flatten(0, 2), depth.flatten(0, 2), pool_order, pool_ends)
        return {"camera_bev": self.downsample(pooled.view(1, *self.shape, -1).permute(0, 3, 1, 2))}
