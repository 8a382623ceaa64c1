"""The oracle for the kernel, and the CPU path."""

import torch
from torch import Tensor


def find_usable(points: Tensor, count: Tensor, bounds: Tensor) -> tuple[Tensor, Tensor]:
    present = torch.arange(len(points), device=points.device) < count
    finite = points.isfinite().all(1)
    in_range = ((points[:, :3] > bounds[0]) & (points[:, :3] < bounds[1])).all(1)
    return present & finite & in_range, (present & ~finite).sum(0, keepdim=True, dtype=torch.int32)
