"""Losses on sets of boxes."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from bevperc.matching import match_greedily
from bevperc.result import Boxes

UNMATCHED = -1
COLUMN_WEIGHTS = torch.tensor([1, 1, 1, 2, 2, 2, 1, 1, 0.25, 0.25])


def box_columns(boxes: Boxes) -> Tensor:
    """`[n, 10]`: centre, log size, sine and cosine of yaw, velocity."""
    assert boxes.velocities is not None
    columns = boxes.centers, np.log(boxes.sizes), np.sin(boxes.yaws), np.cos(boxes.yaws), boxes.velocities
    return torch.from_numpy(np.column_stack(columns))


def box_errors(found: Tensor, wanted: Tensor) -> Tensor:
    """One for each row of `box_columns`."""
    return (found[:, : len(COLUMN_WEIGHTS)] - wanted).abs() @ COLUMN_WEIGHTS


def match(costs: Tensor) -> Tensor:
    """Each row's column, or UNMATCHED. The cheapest pairs go first, and a pair of infinite cost never does."""
    rows, partners = map(torch.from_numpy, match_greedily(costs.detach().numpy()))
    return torch.full((len(costs),), UNMATCHED).index_copy(0, rows, partners)


def focal(logits: Tensor, wanted: Tensor) -> Tensor:
    """Cross-entropy that all but ignores what is already right. `wanted` may lie between 0 and 1."""
    entropy = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
    return (entropy * (logits.sigmoid() - wanted).square()).sum()
