import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from bevperc_plugins import sparse_convolve as operator
from tests.plugins.samples import TOLERANCE, assert_matches_reference, convolution_inputs, implementation


@pytest.fixture(scope="module", params=["cpu", "kernel"])
def convolve(request, device):
    return implementation(operator, request.param, device)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(("inputs", "outputs"), [(5, 16), (32, 64), (128, 128), (20, 130)])
def test_published_tile_sizes_and_a_wider_one(convolve, dtype, inputs, outputs):
    sample = convolution_inputs(dtype, rows=30, spare=0, taps=27 if inputs == 5 else 3, inputs=inputs, outputs=outputs)
    assert assert_matches_reference(operator, convolve, *sample).any()


@settings(max_examples=15)
@given(
    dtype=st.sampled_from(list(TOLERANCE)),
    sizes=st.fixed_dictionaries(
        dict.fromkeys(["inputs", "outputs"], st.integers(1, 35))
        | {
            "spare": st.integers(0, 70),
            "rows": st.integers(0, 70),
            "taps": st.integers(1, 4),
            "residual": st.booleans(),
        }
    ),
)
def test_odd_sizes(convolve, dtype, sizes):
    assert_matches_reference(operator, convolve, *convolution_inputs(dtype, **sizes))


@pytest.mark.parametrize("rows", [0, 1, 63, 64, 65])
def test_counts_at_block_borders_leave_every_other_row_zero(convolve, rows, monkeypatch):
    monkeypatch.setattr("bevperc_plugins.sparse_conv.cpu.GATHERED_VALUES", 64 * 15)
    inputs, _ = convolution_inputs(rows=rows)
    inputs[4] += 100
    live = assert_matches_reference(operator, convolve, inputs, {}).any(1)
    assert live.nonzero().flatten().tolist() == list(range(1, rows + 1))


def test_nan_is_passed_on(convolve):
    inputs, _ = convolution_inputs()
    inputs[0][1:] = torch.nan
    assert convolve(*inputs).isnan().any()
