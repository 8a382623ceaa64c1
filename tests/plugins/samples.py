"""Inputs for the operators' tests."""

import torch

from bevperc_plugins import deformable_aggregate, pool_to_bev, sparse_convolve
from bevperc_plugins.deformable_aggregation.reference import pyramid

TOLERANCE = {torch.float32: 1e-5, torch.float16: 2e-3}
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


def pool_inputs(dtype=torch.float32, *, pixels=20, bins=7, channels=5, cells=9):
    """Half the points fall in one cell, which makes a long run, and some in none."""
    random = torch.Generator().manual_seed(0)
    cell_of = torch.randint(cells + 1, (pixels * bins,), generator=random)
    cell_of, order = cell_of.where(torch.rand(len(cell_of), generator=random) < 0.5, cells // 2).sort(stable=True)
    context, depth = torch.randn(pixels, channels, generator=random), torch.rand(pixels, bins, generator=random)
    ends = torch.searchsorted(cell_of, torch.arange(cells), right=True)
    return [context.to(dtype), (depth / bins).to(dtype), order.int(), ends.int()], {}


def convolution_inputs(dtype=torch.float32, *, rows=70, spare=66, taps=3, inputs=5, outputs=7, residual=True):
    random = torch.Generator().manual_seed(0)

    def normal(*shape):
        return torch.randn(shape, generator=random).to(dtype)

    features = normal(40, inputs).index_fill(0, torch.tensor([0]), 0)
    neighbours = torch.randint(-20, 40, (1 + rows + spare, taps), generator=random).clamp(min=0).int()
    weight = normal(taps, inputs, outputs) / (taps * inputs) ** 0.5
    tensors = [features, neighbours, torch.tensor([rows], dtype=torch.int32), weight, normal(outputs)]
    return tensors + [normal(len(neighbours), outputs)] * residual, {}


SAMPLES = {deformable_aggregate: aggregation_inputs, pool_to_bev: pool_inputs, sparse_convolve: convolution_inputs}


def implementation(operator, name, device):
    """The CPU path, or the kernel with NaN in and around its output, so that a missed or stray write shows."""

    def kernel(*inputs, **attributes):
        rows, columns = operator.output_shape(*(tensor.shape for tensor in inputs))
        padded = torch.full((rows + 2, columns), torch.nan, dtype=inputs[0].dtype, device=device)
        operator.launch(padded[1:-1], *(tensor.to(device).contiguous() for tensor in inputs), **attributes)
        assert padded[[0, -1]].isnan().all()
        return padded[1:-1].cpu()

    return kernel if name == "kernel" else operator.cpu


def assert_matches_reference(operator, run, inputs, attributes):
    expected, actual = operator.reference(*inputs, **attributes), run(*inputs, **attributes)
    torch.testing.assert_close(actual, expected, atol=TOLERANCE[expected.dtype], rtol=TOLERANCE[expected.dtype])
    return expected
