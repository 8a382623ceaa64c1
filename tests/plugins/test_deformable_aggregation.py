import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bevperc_plugins import deformable_aggregate as operator
from tests.plugins.samples import PINHOLE, TOLERANCE, aggregation_inputs, assert_matches_reference, implementation

PUBLISHED = {"cameras": 6, "levels": 4, "groups": 8, "group_width": 32, "height": 64, "width": 176}


@pytest.fixture(scope="module", params=["cpu", "kernel"])
def aggregate(request, device):
    return implementation(operator, request.param, device)


def test_reference_by_hand():
    features = torch.tensor([1.0, 2, 3, 4]).view(1, 4, 1)
    # The map's middle; half a pixel's centre from the left edge, where zeros blend in; and one out of view.
    points = torch.tensor([[[0.5, 0.5, 1], [0.125, 0.75, 1], [1.5, 0.5, 1]]])
    logits = torch.tensor([1.0, 2, 5]).log().view(1, 1, 3, 1)
    result = operator.reference(features, points, PINHOLE[None], logits, torch.zeros(1, 1, 3, 1), height=2, width=2)
    assert result.item() == pytest.approx(1 / 8 * 2.5 + 2 / 8 * 0.75 * 3)


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_published_tile_sizes(aggregate, dtype):
    """A position's last bit, times 176 columns, moves a sample by 1e-5 of a pixel, and a GPU rounds it otherwise.

    So these points and matrices are short binary fractions, at depths that are powers of two: nothing is rounded.
    """
    inputs, attributes = aggregation_inputs(dtype, **PUBLISHED)
    points, projections = inputs[1:3]
    points[..., 2] = points[..., 2].sign() * points[..., 2].abs().log2().round().exp2()
    points[..., :2], projections[:] = (256 * points[..., :2]).round() / 256, (32 * projections).round() / 32
    projections[:, 2] = PINHOLE[2]
    assert assert_matches_reference(operator, aggregate, inputs, attributes).abs().max() > 0.1


def test_at_the_published_size_one_bit_of_a_position_outweighs_the_tolerance():
    inputs, attributes = aggregation_inputs(**PUBLISHED)
    before = operator.reference(*inputs, **attributes)
    inputs[1] = inputs[1].nextafter(torch.tensor([torch.inf, torch.inf, -torch.inf]))
    assert (operator.reference(*inputs, **attributes) - before).abs().max() > TOLERANCE[torch.float32]


@given(
    dtype=st.sampled_from(list(TOLERANCE)),
    sizes=st.fixed_dictionaries(
        dict.fromkeys(["cameras", "instances", "levels", "groups"], st.integers(1, 3))
        | dict.fromkeys(["points", "group_width", "height", "width"], st.integers(1, 9))
    ),
)
def test_odd_sizes(aggregate, dtype, sizes):
    assert_matches_reference(operator, aggregate, *aggregation_inputs(dtype, **sizes))


@pytest.mark.parametrize(
    ("point", "seen"),
    [
        ((0.0, 0.5, 1), False),
        ((1.0, 0.5, 1), False),
        ((0.5, 0.0, 1), False),
        ((0.5, 1.0, 1), False),
        ((1e-4, 1e-4, 1), True),
        ((0.9999, 0.9999, 1), True),
        ((-0.5, -0.5, -1), False),  # Dividing by this depth would put it mid-image.
        ((0.5, 0.5, 0), False),
        ((1e30, 1e30, 0), False),
        ((5e-6, 5e-6, -1), True),  # Only the clamp looks at depth.
    ],
)
def test_borders_and_points_behind_the_camera(aggregate, point, seen):
    inputs, attributes = aggregation_inputs(cameras=1, instances=1, points=1)
    inputs[1:3] = torch.tensor([[point]]), PINHOLE[None]
    assert bool(assert_matches_reference(operator, aggregate, inputs, attributes).any()) == seen


def test_huge_logits_that_cancel(aggregate):
    inputs, attributes = aggregation_inputs()
    swing = 150 * torch.randn(inputs[3].shape[1:], generator=torch.Generator().manual_seed(1)).sign()
    inputs[3:] = inputs[3].round() + swing, inputs[4].round() - swing
    torch.testing.assert_close(
        aggregate(*inputs, **attributes), operator.reference(*inputs, **attributes), atol=1e-4, rtol=0
    )
