"""The oracle for the kernel, the CPU path, and what an ONNX graph holds."""

import torch.nn.functional as F
from torch import Tensor


def convolve_relu(
    x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, stride: list[int], padding: list[int]
) -> Tensor:
    sums = F.conv2d(x, weight, bias, stride, padding)
    return (sums if residual is None else sums.add_(residual)).relu_()
