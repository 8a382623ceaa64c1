"""A layer with its batch norm and ReLU, which most networks here are made of."""

from typing import ClassVar

from torch import Tensor, nn

from bevperc.config.section import DEFAULT_EPS


class NormedLayer(nn.Module):
    """`conv` may also be a linear layer, which checkpoints hold as a convolution that is one wide."""

    batch_norms: ClassVar = {"conv": "bn"}

    def __init__(self, conv: nn.Conv2d | nn.ConvTranspose2d | nn.Linear, eps: float = DEFAULT_EPS) -> None:
        super().__init__()
        self.conv = conv
        self.bn: nn.Module
        if isinstance(conv, nn.Linear):
            self.bn = nn.BatchNorm1d(conv.out_features, eps)
        else:
            self.bn = nn.BatchNorm2d(conv.out_channels, eps)

    def forward(self, x: Tensor) -> Tensor:
        return self.bn(self.conv(x)).relu_()


def conv_bn_relu(
    inputs: int,
    outputs: int,
    kernel: int = 3,
    *,
    stride: int = 1,
    dilation: int = 1,
    bias: bool = False,
    eps: float = DEFAULT_EPS,
) -> NormedLayer:
    """Padded, so that only the stride changes the size."""
    conv = nn.Conv2d(inputs, outputs, kernel, stride, dilation * (kernel // 2), dilation, bias=bias)
    nn.init.kaiming_uniform_(conv.weight)  # PyTorch's default would let an untrained model's signal die out.
    return NormedLayer(conv, eps)
