"""The lookup, given a search for the first key of each column."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

SEARCH = partial(torch.searchsorted, out_int32=True)


def find_rows(
    keys: Tensor, starts: Tensor, offsets: Tensor, height: int, search: Callable[[Tensor, Tensor], Tensor] = SEARCH
) -> Tensor:
    # Column by column, the searches come in ascending order, which is far kinder to a cache.
    wanted = offsets[:, None] + starts.where(starts >= 0, -(2**31) + 1)
    position, rows = search(keys, wanted), []
    for step in range(height):
        position = position.clamp(max=len(keys) - 1)
        present = keys.index_select(0, position.flatten()).view_as(wanted) == wanted + step
        position = position + present
        rows.append(position * present)
    return F.pad(torch.stack(rows, dim=1).flatten(0, 1).T, (0, 0, 1, 0)).contiguous()
