from functools import reduce

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from bevperc_plugins import Resize, use


def assert_equals_pillow(implementation, device, source, resized, corner, size):
    device = device if implementation == "kernel" else "cpu"
    # Black and white noise overshoots the most, so it also tests the clamp after each pass.
    images = np.random.default_rng(0).choice(np.array([0, 90, 255], np.uint8), (2, *source, 3))
    box = corner[1], corner[0], corner[1] + size[1], corner[0] + size[0]
    # The horizontal pass comes first, as it did in training. Pillow 13 swaps the two for some odd shapes.
    steps = [resized[::-1]] if source == (900, 1600) else [(resized[1], source[0]), resized[::-1]]
    expected = [reduce(Image.Image.resize, steps, Image.fromarray(image)).crop(box) for image in images]
    resize = Resize(source, resized, corner, size).to(device)
    with use(implementation):
        actual = resize(torch.from_numpy(images[:, resize.rows].copy()).to(device))
    np.testing.assert_array_equal(actual.cpu(), np.stack(expected))


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@pytest.mark.parametrize("implementation", ["reference", "cpu", "kernel"])
@settings(max_examples=15)
@given(source=pairs(2, 40), resized=pairs(4, 30), corner=pairs(-2, 3), size=pairs(3, 24))
def test_any_size_and_crop(implementation, device, source, resized, corner, size):
    assert_equals_pillow(implementation, device, source, resized, corner, size)


@pytest.mark.parametrize("implementation", ["reference", "cpu", "kernel"])
def test_published_size(implementation, device):
    rows = 3 if implementation == "kernel" and device.type == "cpu" else 256  # The interpreter is slow.
    assert_equals_pillow(implementation, device, (900, 1600), (396, 704), (396 - rows, 0), (rows, 704))
