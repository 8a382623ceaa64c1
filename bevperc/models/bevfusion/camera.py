"""The camera branch's three stages."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bevperc.config.bevfusion import BevFusionConfig, SwinConfig
from bevperc.models.base import Stage
from bevperc.models.bevfusion.blocks import conv_bn_relu, named
from bevperc.models.bevfusion.swin import Swin
from bevperc.models.half import FromGeometry
from bevperc.models.images import Normalize
from bevperc.models.resnet import ResNet
from bevperc_plugins import pool_to_bev


class ImageEncoder(Stage):
    """A backbone and GeneralizedLSSFPN, down to one map at stride 8."""

    inputs = ("images",)
    outputs = ("image_features",)
    per_camera = True

    def __init__(self, config: BevFusionConfig) -> None:
        super().__init__()
        assert config.camera and config.images
        backbone, width = config.camera.backbone, config.camera.neck_width
        self.align_corners = config.camera.neck_aligns_corners
        self.normalize = Normalize(config.images)
        self.backbone = (
            Swin(backbone, config.images.input_size) if isinstance(backbone, SwinConfig) else ResNet(backbone)
        )
        fine, middle, coarse = self.backbone.channels[-3:]
        self.lateral_convs = nn.ModuleList(named(conv_bn_relu(n, width, 1)) for n in (fine + width, middle + coarse))
        self.fpn_convs = nn.ModuleList(named(conv_bn_relu(width, width)) for _ in range(2))

    def forward(self, images: Tensor) -> tuple[Tensor]:
        *finer, features = self.backbone(self.normalize(images))[-3:]
        for level in (1, 0):
            features = F.interpolate(
                features, finer[level].shape[2:], mode="bilinear", align_corners=self.align_corners
            )
            features = self.fpn_convs[level](self.lateral_convs[level](torch.cat([finer[level], features], dim=1)))
        return (features,)


class FromOneChannel(nn.Conv2d):
    """A 1x1 convolution of one channel. As a multiply and an add, `torch.compile` fuses it with what follows."""

    def __init__(self, outputs: int) -> None:
        super().__init__(1, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        if torch.onnx.is_in_onnx_export():
            return super().forward(x)
        assert self.bias is not None
        return (x[:, 0, :, :, None] * self.weight.flatten() + self.bias).permute(0, 3, 1, 2)


class DepthNet(Stage):
    """Each feature pixel's distribution over depth and its context, both channels-last."""

    outputs = ("depth", "context")
    per_camera = True

    def __init__(self, config: BevFusionConfig) -> None:
        super().__init__()
        assert config.camera
        width, self.parts = config.camera.neck_width, [config.camera.bins, config.camera.width]
        self.inputs = ("image_features",)
        self.depthnet: nn.Module = nn.Conv2d(width, sum(self.parts), 1)
        if config.camera.lift == "depth-lss":
            self.inputs += ("depth_images",)
            self.dtransform = FromGeometry(
                FromOneChannel(8),
                nn.BatchNorm2d(8),
                nn.ReLU(inplace=True),
                *conv_bn_relu(8, 32, 5, stride=4, bias=True),
                *conv_bn_relu(32, 64, 5, stride=2, bias=True),
            )
            hidden = conv_bn_relu(64 + width, width, bias=True) + conv_bn_relu(width, width, bias=True)
            self.depthnet = hidden.append(self.depthnet)

    def forward(self, features: Tensor, depth_images: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if depth_images is not None:
            features = torch.cat([self.dtransform(depth_images), features], dim=1)
        logits, context = self.depthnet(features).permute(0, 2, 3, 1).split(self.parts, dim=3)
        return logits.softmax(3), context


class BevPool(Stage):
    inputs = ("context", "depth", "pool_order", "pool_ends")
    outputs = ("camera_bev",)

    def __init__(self, config: BevFusionConfig) -> None:
        super().__init__()
        assert config.camera
        self.shape, width = config.pool_shape, config.camera.width
        self.downsample = nn.Sequential()
        if config.camera.downsample == 2:
            for stride in (1, 2, 1):
                self.downsample += conv_bn_relu(width, width, stride=stride)

    def forward(self, context: Tensor, depth: Tensor, order: Tensor, ends: Tensor) -> tuple[Tensor]:
        pooled = pool_to_bev(context.flatten(0, 2), depth.flatten(0, 2), order, ends)
        return (self.downsample(pooled.view(1, *self.shape, -1).permute(0, 3, 1, 2)),)
