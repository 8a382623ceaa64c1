"""The indices of the highest scores, best first.

scores   [n]      fp32
returns  [count]  int64
"""

import torch
from torch import Tensor

from bevperc_plugins.fusion import Fusion
from bevperc_plugins.top_rows import reference

MAX_SCORES = 2048  # The kernel compares every pair.


def _is_short(scores: Tensor, count: int) -> bool:
    return scores.dtype == torch.float32 and len(scores) <= MAX_SCORES


find_top_rows = Fusion(__name__, reference.find_top_rows, _is_short)
