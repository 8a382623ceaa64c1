"""The oracle for the kernel, the CPU path, and what an ONNX graph holds."""

import torch.nn.functional as F
from torch import Tensor


def heads_and_width(qkv: Tensor, out_of_windows: Tensor) -> tuple[int, int]:
    heads = len(out_of_windows) // (qkv.shape[1] - 1)
    return heads, qkv.shape[2] // (3 * heads)


def attend_in_windows(qkv: Tensor, into_windows: Tensor, out_of_windows: Tensor, logit_bias: Tensor) -> Tensor:
    tokens, (heads, width) = qkv.shape[1] - 1, heads_and_width(qkv, out_of_windows)
    rows = qkv.view(-1, (tokens + 1) * 3 * heads, width)
    q, k, v = (rows.index_select(1, into_windows[part]).view(-1, *logit_bias.shape[1:3], width) for part in range(3))
    attended = F.scaled_dot_product_attention(q, k, v, logit_bias).reshape(-1, into_windows.shape[1], width)
    return attended.index_select(1, out_of_windows).view(-1, tokens, heads * width)
