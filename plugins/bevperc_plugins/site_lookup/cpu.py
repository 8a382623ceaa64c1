"""The CPU path's search: a table of buckets, then a few halvings without branches. `searchsorted` mispredicts."""

import torch
import torch.nn.functional as F
from torch import Tensor

TABLE_BITS = 19  # So that the table stays in a cache.
MIN_HALVINGS = 5


def search(keys: Tensor, wanted: Tensor) -> Tensor:
    """How many keys are below each wanted one."""
    highest = max(int(wanted.max()), 0)
    halvings = max(highest.bit_length() - TABLE_BITS, MIN_HALVINGS)
    sizes = (keys.clamp(max=highest) >> halvings).bincount(minlength=(highest >> halvings) + 1)
    firsts, flat = F.pad(sizes.cumsum(0, dtype=torch.int32), (1, 0)), wanted.flatten()
    position = firsts.index_select(0, flat.clamp(min=0) >> halvings)
    keys = F.pad(keys, (0, 2**halvings), value=2**31 - 1)
    for step in (2**halving for halving in reversed(range(halvings))):
        position.add_(keys[step - 1 :].index_select(0, position) < flat, alpha=step)
    return position.view_as(wanted)
