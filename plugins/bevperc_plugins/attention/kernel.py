"""The GPU path for a few queries and many keys.

On an H100 PyTorch picks cuDNN's kernel, which shares out only the queries and leaves most of the GPU idle.
FlashAttention shares out the keys too.
"""

from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from bevperc_plugins.attention import reference


def attend(q: Tensor, k: Tensor, v: Tensor, key_bias: Tensor | None, heads: int) -> Tensor:
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        return reference.attend(q, k, v, key_bias, heads)
