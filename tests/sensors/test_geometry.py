import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bevperc.sensors.geometry import inverse


@given(size=st.sampled_from([3, 4]), seed=st.integers(0, 999))
def test_inverse_equals_numpys(size, seed):
    matrix = np.eye(size)
    matrix[:3] = np.random.default_rng(seed).normal(0, [1, 10, 1, 1e6][:size], (3, size))
    np.testing.assert_allclose(inverse(matrix), np.linalg.inv(matrix), rtol=1e-8, atol=1e-9)
