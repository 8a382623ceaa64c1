"""The two BEV decoders. Each returns `channels` at its input's resolution."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bevperc.config.bevfusion import ResNetDecoderConfig, SecondConfig
from bevperc.models.bevfusion.blocks import LIDAR_EPS, conv_bn_relu
from bevperc.models.resnet import BasicBlock


class Second(nn.Module):
    """SECOND and SECONDFPN."""

    def __init__(self, config: SecondConfig, inputs: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList()
        for width, layers, stride in zip(config.widths, config.layers, (1, 2), strict=True):
            block = conv_bn_relu(inputs, width, stride=stride, eps=LIDAR_EPS)
            for _ in range(layers - 1):
                block += conv_bn_relu(width, width, eps=LIDAR_EPS)
            self.blocks.append(block)
            inputs = width
        fine, coarse = (conv_bn_relu(width, config.neck_width, 1, eps=LIDAR_EPS) for width in config.widths)
        coarse[0] = nn.ConvTranspose2d(config.widths[1], config.neck_width, 2, stride=2, bias=False)
        self.deblocks = nn.ModuleList([fine, coarse])
        self.channels = 2 * config.neck_width

    def forward(self, bev: Tensor) -> Tensor:
        fine = self.blocks[0](bev)
        return torch.cat([self.deblocks[0](fine), self.deblocks[1](self.blocks[1](fine))], dim=1)


class ResNetDecoder(nn.Module):
    """GeneralizedResNet and LSSFPN."""

    def __init__(self, config: ResNetDecoderConfig, inputs: int) -> None:
        super().__init__()
        steps = zip((inputs, *config.widths), config.widths, (2, 2, 1), strict=False)
        self.backbone = nn.ModuleList(nn.Sequential(BasicBlock(i, o, s), BasicBlock(o, o)) for i, o, s in steps)
        self.channels = width = config.neck_width
        self.fuse = conv_bn_relu(config.widths[2] + config.widths[0], width, 1) + conv_bn_relu(width, width)
        enlarge = nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True)
        self.upsample = nn.Sequential(enlarge, *conv_bn_relu(width, width))

    def forward(self, bev: Tensor) -> Tensor:
        fine = self.backbone[0](bev)
        coarse = self.backbone[2](self.backbone[1](fine))
        coarse = F.interpolate(coarse, fine.shape[2:], mode="bilinear", align_corners=True)
        return self.upsample(self.fuse(torch.cat([coarse, fine], dim=1)))
