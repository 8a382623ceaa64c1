"""Multi-head attention for one sequence, with `nn.MultiheadAttention`'s weights."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bevperc_plugins import attend


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.in_proj_weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(3 * width, width)))
        self.in_proj_bias = nn.Parameter(torch.zeros(3 * width))
        self.out_proj = nn.Linear(width, width)

    def projections(self) -> list[tuple[Tensor, Tensor]]:
        """The weight and bias of q, of k and of v."""
        width = self.out_proj.in_features
        thirds = (slice(start, start + width) for start in range(0, 3 * width, width))  # Export folds no `chunk`.
        return [(self.in_proj_weight[third], self.in_proj_bias[third]) for third in thirds]

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Rows are tokens."""
        pairs = zip((query, key, value), self.projections(), strict=True)
        q, k, v = (F.linear(tokens, *projection) for tokens, projection in pairs)
        return self.out_proj(attend(q, k, v, None, self.heads))
