import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bevperc_plugins import pool_to_bev as operator
from tests.plugins.samples import TOLERANCE, assert_matches_reference, implementation, pool_inputs


@pytest.fixture(scope="module", params=["cpu", "kernel"])
def pool(request, device):
    return implementation(operator, request.param, device)


@pytest.mark.parametrize("at_once", [1, 100])
def test_reference_by_hand(monkeypatch, at_once):
    monkeypatch.setattr("bevperc_plugins.bev_pool.reference.POINTS_AT_ONCE", at_once)
    context, depth = torch.tensor([[1.0], [10]]), torch.tensor([[0.25, 0.75], [0.5, 0.125]])
    # Cell 1 has points 1 and 2, cell 3 has point 0, and point 3 is in none.
    order, ends = torch.tensor([1, 2, 0, 3]).int(), torch.tensor([0, 2, 2, 3]).int()
    assert operator.reference(context, depth, order, ends).flatten().tolist() == [0, 5.75, 0, 0.25]


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_published_tile_sizes(pool, dtype):
    assert assert_matches_reference(operator, pool, *pool_inputs(dtype, pixels=6, bins=118, channels=80)).any()


@given(
    dtype=st.sampled_from(list(TOLERANCE)),
    sizes=st.fixed_dictionaries(dict.fromkeys(["pixels", "bins", "channels", "cells"], st.integers(1, 11))),
)
def test_odd_sizes(pool, dtype, sizes):
    assert_matches_reference(operator, pool, *pool_inputs(dtype, **sizes))


def test_every_point_beyond_the_borders(pool):
    inputs, _ = pool_inputs()
    inputs[3].zero_()
    assert not assert_matches_reference(operator, pool, inputs, {}).any()
