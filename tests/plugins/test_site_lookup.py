import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bevperc_plugins import find_rows, use


@pytest.mark.parametrize("way", ["reference", "cpu"])
@given(
    keys=st.sets(st.integers(0, 90), max_size=70),
    spare=st.integers(1, 3),
    starts=st.lists(st.integers(-2, 90), min_size=1, max_size=40),
    offsets=st.lists(st.integers(0, 30), min_size=1, max_size=9),
    height=st.integers(1, 4),
)
def test_rows_are_those_of_a_dictionary(way, keys, spare, starts, offsets, height):
    rows = {key: row for row, key in enumerate(sorted(keys), start=1)}
    taps = [offset + step for offset in offsets for step in range(height)]
    expected = [[rows.get(start + tap, 0) * (start >= 0) for tap in taps] for start in [-1, *starts]]
    lists = [*rows, *[2**31 - 1] * spare], starts, offsets
    with use(way):
        actual = find_rows(
            *(torch.tensor(values, dtype=torch.int32) for values in lists),
            height,
        )
    assert actual.tolist() == expected
