"""The oracle for the kernel, and the CPU path."""

import torch
import torch.nn.functional as F
from torch import Tensor


def find_rows(keys: Tensor, starts: Tensor, offsets: Tensor, height: int) -> Tensor:
    # Column by column, the searches come in ascending order, which is far kinder to a cache.
    wanted = offsets[:, None] + starts.where(starts >= 0, -(2**31) + 1)
    position, rows = torch.searchsorted(keys, wanted, out_int32=True), []
    for step in range(height):
        position = position.clamp(max=len(keys) - 1)
        present = keys.index_select(0, position.flatten()).view_as(wanted) == wanted + step
        position = position + present
        rows.append(position * present)
    return F.pad(torch.stack(rows, dim=1).flatten(0, 1).T, (0, 0, 1, 0)).contiguous()
