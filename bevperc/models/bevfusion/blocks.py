"""The convolution blocks that every part is made of, in the two shapes that checkpoints name them."""

from collections import OrderedDict

from torch import nn

LIDAR_EPS = 1e-3  # Of the batch norms in the sparse encoder and in SECOND.


def conv_bn_relu(
    inputs: int,
    outputs: int,
    kernel: int = 3,
    *,
    stride: int = 1,
    dilation: int = 1,
    bias: bool = False,
    eps: float = 1e-5,
) -> nn.Sequential:
    """Its layers are numbered, and `+` numbers on."""
    conv = nn.Conv2d(inputs, outputs, kernel, stride, dilation * (kernel // 2), dilation, bias=bias)
    nn.init.kaiming_uniform_(conv.weight)  # PyTorch's default would let an untrained model's signal die out.
    return nn.Sequential(conv, nn.BatchNorm2d(outputs, eps), nn.ReLU(inplace=True))


def named(block: nn.Sequential) -> nn.Sequential:
    """The same block with its layers named."""
    return nn.Sequential(OrderedDict(zip(("conv", "bn", "relu"), block, strict=True)))
