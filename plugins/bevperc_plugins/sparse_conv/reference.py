"""The oracle for the other implementations, and the ONNX node's function body."""

import torch
from torch import Tensor

TAPS_AT_ONCE = 9  # Bounds the memory that the gathered rows take.


def convolve(
    features: Tensor, neighbours: Tensor, count: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None = None
) -> Tensor:
    sums = bias.float() if residual is None else bias.float() + residual.float()
    for first in range(0, len(weight), TAPS_AT_ONCE):
        taps = slice(first, first + TAPS_AT_ONCE)
        sums = sums + features.float()[neighbours[:, taps].long()].flatten(1) @ weight[taps].flatten(0, 1).float()
    row = torch.ones_like(neighbours[:, :1]).cumsum(0) - 1
    return torch.where((row > 0) & (row <= count), sums.relu(), 0.0).to(features.dtype)
