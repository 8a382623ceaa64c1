"""The CPU path: a cell is a bag of weighted rows."""

import torch.nn.functional as F
from torch import Tensor


def pool(context: Tensor, depth: Tensor, order: Tensor, ends: Tensor) -> Tensor:
    points = order[: int(ends[-1])]
    weights = depth.flatten().float().index_select(0, points)
    pixels, starts = points.div(depth.shape[1], rounding_mode="trunc"), F.pad(ends[:-1], (1, 0))
    return F.embedding_bag(pixels, context.float(), starts, mode="sum", per_sample_weights=weights).to(context.dtype)
