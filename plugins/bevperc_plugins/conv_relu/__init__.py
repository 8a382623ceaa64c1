"""A convolution with its bias, any residual and ReLU, as one cuDNN call."""

import torch
from torch import Tensor

from bevperc_plugins.conv_relu import reference
from bevperc_plugins.fusion import Fusion


def _suits_tensor_cores(x: Tensor, weight: Tensor, *_: object) -> bool:
    """The gain was timed only there. Other layers are left for `torch.compile` to fuse."""
    return x.dtype == torch.float16 and weight.shape[0] % 8 == 0 and weight.shape[1] % 8 == 0


convolve_relu = Fusion(__name__, reference.convolve_relu, _suits_tensor_cores)
