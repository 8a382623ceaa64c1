"""Multi-head attention for one sequence, with `nn.MultiheadAttention`'s weights."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MOST_LOGITS = 2**25  # An ONNX graph stores them all, twice, so past this it takes one head at a time.


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.in_proj_weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(3 * width, width)))
        self.in_proj_bias = nn.Parameter(torch.zeros(3 * width))
        self.out_proj = nn.Linear(width, width)

    def forward(self, query: Tensor, key: Tensor, value: Tensor, key_bias: Tensor | None = None) -> Tensor:
        """Rows are tokens. `key_bias`, `[1, keys]`, is added to every query's logits."""
        width = query.shape[1]
        thirds = (slice(start, start + width) for start in range(0, 3 * width, width))  # Export folds no `chunk`.
        q, k, v = (
            F.linear(tokens, self.in_proj_weight[third], self.in_proj_bias[third])
            .view(1, len(tokens), self.heads, -1)
            .transpose(1, 2)
            for tokens, third in zip((query, key, value), thirds, strict=True)
        )
        key_bias = None if key_bias is None else key_bias.to(q.dtype)
        if torch.onnx.is_in_onnx_export() and self.heads * len(query) * len(key) > MOST_LOGITS:
            heads = zip(q.split(1, dim=1), k.split(1, dim=1), v.split(1, dim=1), strict=True)
            attended = torch.cat([F.scaled_dot_product_attention(*head, key_bias) for head in heads], dim=1)
        else:
            attended = F.scaled_dot_product_attention(q, k, v, key_bias)
        return self.out_proj(attended.transpose(1, 2).reshape(query.shape))
