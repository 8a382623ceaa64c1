"""The oracle for the kernel, the CPU path, and what an ONNX graph holds."""

import torch
import torch.nn.functional as F
from torch import Tensor

MAX_LOGITS = 2**25  # An ONNX graph stores them all, twice, so past this it takes one head at a time.


def attend(q: Tensor, k: Tensor, v: Tensor, key_bias: Tensor | None, heads: int) -> Tensor:
    queries, keys = len(q), len(k)
    q, k, v = (tokens.reshape(1, len(tokens), heads, -1).transpose(1, 2) for tokens in (q, k, v))
    if torch.onnx.is_in_onnx_export() and heads * queries * keys > MAX_LOGITS:
        each = zip(q.split(1, dim=1), k.split(1, dim=1), v.split(1, dim=1), strict=True)
        attended = torch.cat([F.scaled_dot_product_attention(*head, key_bias) for head in each], dim=1)
    else:
        attended = F.scaled_dot_product_attention(q, k, v, key_bias)
    return attended.transpose(1, 2).reshape(queries, -1).contiguous()
