"""The CPU path: weighted row sums over only the samples that a camera sees, about one in six."""

import torch
import torch.nn.functional as F
from torch import Tensor

from bevperc_plugins.deformable_aggregation.reference import project, pyramid


def aggregate(
    features: Tensor,
    points: Tensor,
    projections: Tensor,
    instance_logits: Tensor,
    camera_logits: Tensor,
    *,
    height: int,
    width: int,
) -> Tensor:
    _, pixels, channels = features.shape
    instances, levels, _, groups = instance_logits.shape
    instance_logits, camera_logits = instance_logits.float(), camera_logits.float()

    position, visible = project(points, projections)
    instance, camera, point = visible.transpose(0, 1).nonzero(as_tuple=True)
    rows, shares = _corners(position[camera, instance, point], pyramid(height, width, levels))
    rows = (rows + (camera * pixels)[:, None, None]).flatten() * groups

    log_total = (instance_logits + camera_logits.logsumexp(0)).logsumexp((1, 2))
    logits = instance_logits[instance, :, point] + camera_logits[camera, :, point]
    weights = (logits - log_total[instance, None]).exp()  # [samples, levels, groups]

    # A table row is one group of one pixel, so skipping `group` rows lets all groups share the indices.
    table = features.float().view(-1, channels // groups)
    starts = torch.searchsorted(instance, torch.arange(instances)) * levels * 4
    sums = [
        F.embedding_bag(
            rows, table[group:], starts, mode="sum", per_sample_weights=(shares * weight[..., None]).flatten()
        )
        for group, weight in enumerate(weights.permute(2, 0, 1).contiguous())
    ]
    return torch.cat(sums, dim=1).to(features.dtype)


def _corners(position: Tensor, sizes: list[tuple[int, int]]) -> tuple[Tensor, Tensor]:
    """The pixels around each position and their bilinear shares, both `[samples, levels, 4]`."""
    heights, widths = torch.tensor(sizes).T
    top, bottom, top_share, bottom_share = _neighbours(position[:, 1:], heights)
    left, right, left_share, right_share = _neighbours(position[:, :1], widths)
    level_starts = (heights * widths).cumsum(0) - heights * widths
    rows = [level_starts + y * widths + x for y in (top, bottom) for x in (left, right)]
    shares = [y * x for y in (top_share, bottom_share) for x in (left_share, right_share)]
    return torch.stack(rows, dim=-1), torch.stack(shares, dim=-1)


def _neighbours(position: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Along one axis: the pixels before and after, and their shares, which are zero off the map."""
    pixel = position * lengths - 0.5
    before = pixel.floor()
    fraction, before = pixel - before, before.long()
    after = before + 1
    return (
        before.clamp(min=0),
        after.minimum(lengths - 1),
        (1 - fraction) * (before >= 0),
        fraction * (after < lengths),
    )
