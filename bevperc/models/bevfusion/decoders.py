"""The two BEV decoders, and the SECONDFPN that is also an image neck. Each returns a map of `channels`."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bevperc.models.bevfusion.decoder_config import ResNetDecoderConfig, SecondConfig, SecondFpnConfig
from bevperc.models.layers.blocks import NormedLayer, conv_bn_relu
from bevperc.models.layers.resnet import BasicBlock


class SecondFpn(nn.Module):
    def __init__(self, config: SecondFpnConfig, inputs: Sequence[int]) -> None:
        super().__init__()
        self.deblocks, self.channels = nn.ModuleList(), sum(config.widths)
        for given, width, factor in zip(inputs, config.widths, config.upsample, strict=True):
            shrinks = factor < 1 or (factor == 1 and config.conv_for_no_stride)
            kind, kernel = (nn.Conv2d, round(1 / factor)) if shrinks else (nn.ConvTranspose2d, int(factor))
            self.deblocks.append(NormedLayer(kind(given, width, kernel, stride=kernel, bias=False), config.norm_eps))

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        return torch.cat([deblock(each) for deblock, each in zip(self.deblocks, maps, strict=True)], dim=1)


class Second(nn.Module):
    def __init__(self, config: SecondConfig, inputs: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList()
        for width, layers, stride in zip(config.widths, config.layers, config.strides, strict=True):
            rest = (conv_bn_relu(width, width, eps=config.norm_eps) for _ in range(layers - 1))
            self.blocks.append(nn.Sequential(conv_bn_relu(inputs, width, stride=stride, eps=config.norm_eps), *rest))
            inputs = width
        self.neck = SecondFpn(config.neck, config.widths)
        self.channels = self.neck.channels

    def forward(self, bev: Tensor) -> Tensor:
        maps = []
        for block in self.blocks:
            maps.append(bev := block(bev))
        return self.neck(maps)


class ResNetDecoder(nn.Module):
    """GeneralizedResNet and LSSFPN."""

    def __init__(self, config: ResNetDecoderConfig, inputs: int) -> None:
        super().__init__()
        steps = zip((inputs, *config.widths), config.widths, (2, 2, 1), strict=False)
        self.backbone = nn.ModuleList(nn.Sequential(BasicBlock(i, o, s), BasicBlock(o, o)) for i, o, s in steps)
        self.channels = width = config.neck_width
        self.fuse = nn.Sequential(
            conv_bn_relu(config.widths[2] + config.widths[0], width, 1), conv_bn_relu(width, width)
        )
        self.upsample = conv_bn_relu(width, width)

    def forward(self, bev: Tensor) -> Tensor:
        fine = self.backbone[0](bev)
        coarse = self.backbone[2](self.backbone[1](fine))
        coarse = F.interpolate(coarse, fine.shape[2:], mode="bilinear", align_corners=True)
        fused = self.fuse(torch.cat([coarse, fine], dim=1))
        return self.upsample(F.interpolate(fused, scale_factor=2, mode="bilinear", align_corners=True))
