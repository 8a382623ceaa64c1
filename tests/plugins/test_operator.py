"""What every operator promises."""

import pytest
import torch

from bevperc_plugins import OPERATORS
from tests.plugins.samples import SAMPLES, TOLERANCE, assert_matches_reference, implementation


@pytest.mark.parametrize("name", ["cpu", "kernel"])
@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("operator", OPERATORS.values(), ids=OPERATORS)
def test_equals_its_reference_with_the_same_bits_and_leaves_its_inputs(operator, dtype, name, device):
    run, (inputs, attributes) = implementation(operator, name, device), SAMPLES[operator](dtype)
    assert assert_matches_reference(operator, run, inputs, attributes).dtype == dtype
    assert torch.equal(run(*inputs, **attributes), run(*inputs, **attributes))
    assert all(map(torch.equal, inputs, SAMPLES[operator](dtype)[0]))
