"""The GPU path. Like `F.conv2d`, cuDNN's call answers in channels-last if its input or its weight is."""

import torch
from torch import Tensor


def convolve_relu(
    x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, stride: list[int], padding: list[int]
) -> Tensor:
    dilation, groups = (1, 1), 1
    if residual is None:
        return torch.cudnn_convolution_relu(x, weight, bias, stride, padding, dilation, groups)
    return torch.cudnn_convolution_add_relu(x, weight, residual, 1.0, bias, stride, padding, dilation, groups)
