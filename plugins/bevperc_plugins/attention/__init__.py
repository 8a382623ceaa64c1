"""Multi-head attention of one sequence.

q         [queries, width]  fp32 or fp16
k, v      [keys, width]
key_bias  [1, keys]         optional: added to every query's logits
heads     how many runs of consecutive channels attend apart
returns   [queries, width]
"""

import torch
from torch import Tensor

from bevperc_plugins.attention import reference
from bevperc_plugins.fusion import Fusion

KEYS_PER_QUERY = 16  # TransFusion has 162. A transformer's own tokens, with one, are best left to PyTorch's choice.


def _has_few_queries(q: Tensor, k: Tensor, v: Tensor, key_bias: Tensor | None, heads: int) -> bool:
    return q.dtype == torch.float16 and key_bias is None and len(k) >= KEYS_PER_QUERY * len(q)


attend = Fusion(__name__, reference.attend, _has_few_queries)
