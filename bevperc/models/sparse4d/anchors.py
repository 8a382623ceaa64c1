"""An anchor is 11 numbers: centre (3), log size (3), sine and cosine of yaw (2), velocity (3)."""

import torch
from torch import Tensor

PARTS = [3, 3, 2, 3]
LENGTH = sum(PARTS)


def key_points(anchors: Tensor, offsets: Tensor) -> Tensor:
    """Place `[instances, points, 3]` offsets, given in box lengths, around their anchors."""
    center, log_size, yaw, _ = anchors[:, None].split(PARTS, dim=2)
    sin, cos = yaw.split(1, dim=2)  # Never normalised: the weights were trained that way.
    x, y, z = (offsets * log_size.exp()).split(1, dim=2)
    return torch.cat([cos * x - sin * y, sin * x + cos * y, z], dim=2) + center


def carry_forward(anchors: Tensor, seconds: Tensor, previous_to_current: Tensor, *, swap_yaw: bool) -> Tensor:
    """Move last frame's anchors by their own velocity, and into this frame's axes (a 3x4 transform)."""
    center, log_size, yaw, velocity = anchors.split(PARTS, dim=1)
    rotation, translation = previous_to_current.T.split([3, 1])
    sin, cos = yaw.split(1, dim=1)
    cos, sin = (torch.cat([cos, sin], dim=1) @ rotation[:2, :2]).split(1, dim=1)
    heading = [cos, sin] if swap_yaw else [sin, cos]
    center = (center + velocity * seconds) @ rotation + translation
    return torch.cat([center, log_size, *heading, velocity @ rotation], dim=1)


def to_boxes(anchors: Tensor) -> Tensor:
    """The same 11 columns, with the sizes in metres."""
    center, log_size, yaw, velocity = anchors.split(PARTS, dim=1)
    return torch.cat([center, log_size.exp(), yaw, velocity], dim=1)


def random_anchors(count: int) -> Tensor:
    """Car-sized boxes at rest within 30 m, for a model that has no checkpoint."""
    center = (torch.rand(count, 3) - 0.5) * torch.tensor([60.0, 60.0, 2.0])
    return torch.cat([center, torch.tensor([1.4, 0.6, 0.5, 0, 1, 0, 0, 0]).expand(count, -1)], dim=1)
