"""A ResNet, with torchvision's weight names."""

from typing import ClassVar

import torch.nn.functional as F
from torch import Tensor, nn

from bevperc.config.backbones import ResNetConfig
from bevperc_plugins import convolve_relu

BASIC_BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3)}
BOTTLENECKS = {14: (1, 1, 1, 1), 26: (2, 2, 2, 2), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


class _Projection(nn.Sequential):
    """A shortcut that changes shape. torchvision numbers its two layers."""

    batch_norms: ClassVar = {"0": "1"}


def _shortcut(inputs: int, outputs: int, stride: int) -> nn.Module:
    if stride == 1 and inputs == outputs:
        return nn.Identity()
    return _Projection(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))


def _conv_bn_relu(conv: nn.Conv2d, norm: nn.Module, x: Tensor, residual: Tensor | None = None) -> Tensor:
    if isinstance(norm, nn.Identity):  # It has been folded into the convolution, as it always is outside training.
        return convolve_relu(x, conv.weight, conv.bias, residual, conv.stride, conv.padding)
    return (norm(conv(x)) if residual is None else norm(conv(x)) + residual).relu_()


class BasicBlock(nn.Module):
    expansion = 1
    batch_norms: ClassVar = {"conv1": "bn1", "conv2": "bn2"}

    def __init__(self, inputs: int, width: int, stride: int = 1) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, width, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.downsample = _shortcut(inputs, width, stride)

    def forward(self, x: Tensor) -> Tensor:
        return _conv_bn_relu(self.conv2, self.bn2, _conv_bn_relu(self.conv1, self.bn1, x), self.downsample(x))


class Bottleneck(nn.Module):
    expansion = 4
    batch_norms: ClassVar = {"conv1": "bn1", "conv2": "bn2", "conv3": "bn3"}

    def __init__(self, inputs: int, width: int, stride: int = 1) -> None:
        super().__init__()
        outputs = width * self.expansion
        self.conv1 = nn.Conv2d(inputs, width, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, stride, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.conv3 = nn.Conv2d(width, outputs, 1, bias=False)
        self.bn3 = nn.BatchNorm2d(outputs)
        self.downsample = _shortcut(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = _conv_bn_relu(self.conv2, self.bn2, _conv_bn_relu(self.conv1, self.bn1, x))
        return _conv_bn_relu(self.conv3, self.bn3, y, self.downsample(x))


class ResNet(nn.Module):
    """Returns maps of `channels` at strides 4, 8, 16 and 32."""

    batch_norms: ClassVar = {"conv1": "bn1"}

    def __init__(self, config: ResNetConfig) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, config.width, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(config.width)
        self.channels: list[int] = []
        inputs = config.width
        block = BasicBlock if config.depth in BASIC_BLOCKS else Bottleneck
        for level, count in enumerate((BASIC_BLOCKS | BOTTLENECKS)[config.depth]):
            width = config.width * 2**level
            first = block(inputs, width, stride=2 if level else 1)
            inputs = width * block.expansion
            rest = [block(inputs, width) for _ in range(count - 1)]
            self.add_module(f"layer{level + 1}", nn.Sequential(first, *rest))
            self.channels.append(inputs)

    def forward(self, images: Tensor) -> list[Tensor]:
        x = F.max_pool2d(self.bn1(self.conv1(images)).relu_(), 3, stride=2, padding=1)
        maps = []
        for level in range(len(self.channels)):
            x = self.get_submodule(f"layer{level + 1}")(x)
            maps.append(x)
        return maps
