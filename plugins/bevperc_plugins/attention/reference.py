"""The oracle for the kernel, the CPU path, and what an ONNX graph holds."""

import torch.nn.functional as F
from torch import Tensor


def attend(q: Tensor, k: Tensor, v: Tensor, key_bias: Tensor | None, heads: int) -> Tensor:
    queries = len(q)
    q, k, v = (tokens.reshape(1, len(tokens), heads, -1).transpose(1, 2) for tokens in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, key_bias).transpose(1, 2).reshape(queries, -1).contiguous()
