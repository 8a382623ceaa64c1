"""The CPU path: gather a cache's worth of neighbourhoods, and multiply them in one product."""

import torch
import torch.nn.functional as F
from torch import Tensor

from bevperc_plugins.capacity import untouched_zeros

GATHERED_VALUES = 2**21  # 8 MB: within the last cache, yet enough to pay for repacking the weights.


def convolve(
    features: Tensor, neighbours: Tensor, count: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None = None
) -> Tensor:
    taps, inputs, outputs = weight.shape
    output = untouched_zeros((len(neighbours), outputs), features.dtype, int(count) + 1)
    features, bias = features.float(), bias.float()
    # As a 1x1 convolution, the product runs in oneDNN, which on AMD processors is twice as fast as a matmul.
    kernel = weight.flatten(0, 1).T.float().contiguous()[:, :, None, None]
    step, end = max(GATHERED_VALUES // (taps * inputs), 1), int(count) + 1
    gathered = torch.empty(step * taps, inputs)
    for start in range(1, end, step):
        rows = slice(start, min(start + step, end))
        wanted = neighbours[rows].flatten()
        patches = torch.index_select(features, 0, wanted, out=gathered[: len(wanted)])
        sums = F.conv2d(patches.view(1, -1, 1, taps * inputs).permute(0, 3, 1, 2), kernel, bias)[0, :, :, 0].T
        output[rows] = (sums if residual is None else sums.add_(residual[rows])).relu_()
    return output
