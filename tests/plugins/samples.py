"""Inputs for the operators' tests."""

import torch

from bevperc_plugins.deformable_aggregation.reference import pyramid

PINHOLE = torch.tensor([[1.0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0]])  # A point at depth 1 lands on its own x, y.


def aggregation_inputs(
    dtype=torch.float32, *, cameras=3, instances=5, points=13, levels=3, groups=3, group_width=5, height=7, width=11
):
    """Some points are in view of several cameras, some of none, and about a quarter lie behind them."""
    random = torch.Generator().manual_seed(0)

    def normal(*shape):
        return torch.randn(shape, generator=random)

    pixels = sum(rows * columns for rows, columns in pyramid(height, width, levels))
    depth = normal(instances, points, 1) + 0.7
    locations = torch.cat([(0.5 + 0.4 * normal(instances, points, 2)) * depth, depth], dim=2)
    inputs = [
        normal(cameras, pixels, groups * group_width).to(dtype),
        locations,
        PINHOLE + 0.1 * normal(cameras, 3, 4),
        2 * normal(instances, levels, points, groups).to(dtype),
        2 * normal(cameras, levels, points, groups).to(dtype),
    ]
    return inputs, {"height": height, "width": width}
