"""The oracle for the other implementations, and the ONNX node's function body."""

import torch
import torch.nn.functional as F
from torch import Tensor

MIN_DEPTH = 1e-5


def pyramid(height: int, width: int, levels: int) -> list[tuple[int, int]]:
    return [(-(-height // 2**level), -(-width // 2**level)) for level in range(levels)]


def project(points: Tensor, projections: Tensor) -> tuple[Tensor, Tensor]:
    """Image positions `[cameras, instances, points, 2]`, and which lie strictly inside their image."""
    linear, offset = projections[:, None, :, :3], projections[:, None, None, :, 3]
    projected = points @ linear.transpose(2, 3) + offset
    # Only this clamp handles points behind a camera; the weights were trained that way.
    position = projected[..., :2] / projected[..., 2:].clamp(min=MIN_DEPTH)
    inside = (position > 0) & (position < 1)
    return position, inside[..., 0] & inside[..., 1]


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
    cameras, _, channels = features.shape
    instances, levels, count, groups = instance_logits.shape

    logits = instance_logits.float()[:, None] + camera_logits.float()
    weights = logits.flatten(1, 3).softmax(1).view_as(logits)
    position, visible = project(points, projections)
    # The weight of an unseen sample is dropped, not shared out.
    weights = weights.permute(2, 1, 4, 0, 3) * visible[:, None]  # [level, camera, group, instance, point]
    grid = torch.where(visible[..., None], 2 * position - 1, 0.0)

    sizes = pyramid(height, width, levels)
    maps = features.float().split([rows * columns for rows, columns in sizes], dim=1)
    sums = []
    for level, size in enumerate(sizes):
        image = maps[level].transpose(1, 2).reshape(cameras, channels, *size)
        samples = F.grid_sample(image, grid, mode="bilinear", padding_mode="zeros", align_corners=False)
        samples = samples.reshape(cameras, groups, -1, instances, count)
        sums.append((samples * weights[level][:, :, None]).sum((0, 4)))
    return torch.stack(sums).sum(0).reshape(channels, instances).T.to(features.dtype)
