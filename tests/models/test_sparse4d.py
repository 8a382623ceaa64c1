import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bevperc import Camera
from bevperc.models import create_model
from bevperc.models.layers.images import ResizeImages, projection
from bevperc.models.sparse4d import anchors
from bevperc.models.sparse4d.bank import Bank
from tests.helpers import sparse4d_config

QUARTER_TURN = torch.tensor([[0.0, -1, 0, 10], [1, 0, 0, 0], [0, 0, 1, 0]])


def anchor(yaw=0.0, center=(1, 2, 3), size=(4, 2, 1), velocity=(2, 0, 0)):
    return torch.tensor([[*center, *map(math.log, size), math.sin(yaw), math.cos(yaw), *velocity]])


def test_key_points_follow_the_heading():
    nose_and_left = torch.tensor([[[0.5, 0, 0], [0, 0.5, 0]]])
    torch.testing.assert_close(
        anchors.key_points(anchor(yaw=math.pi / 2), nose_and_left), torch.tensor([[[1.0, 4, 3], [0, 2, 3]]])
    )


@pytest.mark.parametrize("swap_yaw", [False, True])
def test_carry_forward(swap_yaw):
    expected = anchor(yaw=0.3 + math.pi / 2, center=(8, 2, 3), velocity=(0, 2, 0))
    if swap_yaw:
        expected[:, [6, 7]] = expected[:, [7, 6]]
    actual = anchors.carry_forward(anchor(yaw=0.3), torch.tensor([0.5]), QUARTER_TURN, swap_yaw=swap_yaw)
    torch.testing.assert_close(actual, expected)


def bank(filled):
    stored = torch.tensor([[10.0], [20]]) * filled
    return Bank(torch.tensor([filled]), stored, -stored, torch.tensor([0.9, 0.5]) * filled)


@pytest.mark.parametrize(
    ("filled", "merged", "kept", "ids"),
    [(True, [10, 20, 2, 0], [3, 0], [7, 3, 2**40, 2**40 + 1]), (False, [0, 1, 2, 3], [3, 1], range(2**40, 2**40 + 4))],
)
def test_bank(filled, merged, kept, ids):
    rows = torch.arange(4.0)[:, None]
    feature, anchor = bank(filled).merge(rows, -rows, scores=torch.tensor([0.5, 0.1, 0.9, 0.2]))
    assert feature.flatten().tolist() == (-anchor).flatten().tolist() == merged
    assert bank(filled).keep(torch.tensor([0.1, 0.4, 0.2, 0.6]), decay=0.6)[1].tolist() == kept
    given, counter = bank(filled).identify(torch.tensor([7, 3]), torch.tensor([2**40]), instances=4)
    assert (given.tolist(), counter.item()) == (list(ids), ids[-1] + 1)


def test_results_follow_the_public_convention():
    results = {
        "boxes": anchors.to_boxes(torch.cat([anchor(), anchor(yaw=2.0, size=(5, 2, 1), velocity=(1, 2, 3))])).numpy(),
        "scores": np.array([0.1, 0.15]),
        "labels": np.array([0, 2]),
        "class_scores": np.array([0.3, 0.19]),
        "track_ids": np.array([8, 9]),
    }
    boxes = create_model(sparse4d_config()).finish(results).boxes
    np.testing.assert_allclose([*boxes.centers[0], *boxes.sizes[0], boxes.yaws[0]], [1, 2, 3, 5, 2, 1, 2], rtol=1e-6)
    assert (boxes.velocities[0].tolist(), boxes.labels.tolist(), boxes.track_ids.tolist()) == ([1, 2], [2, 0], [9, 8])
    assert boxes.confirmed.tolist() == [True, False]  # One class score passes, so the best final score is kept.


@given(
    source=st.tuples(st.integers(100, 300), st.integers(100, 300)),
    size=st.tuples(st.integers(48, 120), st.integers(48, 120)),
)
def test_a_point_lands_where_its_pixel_does(source, size):
    config = sparse4d_config(cameras=["only"], images={"source_size": source, "input_size": size})
    stage = ResizeImages(config)
    row, column = source[0] - 12, source[1] // 2 + 3
    image = np.zeros((*source, 3), np.uint8)
    image[row - 2 : row + 2, column - 2 : column + 2] = 255
    extrinsics = np.eye(4)
    extrinsics[:3] = QUARTER_TURN.numpy()
    camera = Camera(image, np.diag([50, 50, 1]), extrinsics)
    u, v, depth = projection(config.views["only"], camera) @ extrinsics @ [column / 10, row / 10, 5, 1]
    brightness = stage(source_rows_0=torch.tensor(np.array(stage.feed({"only": camera})["source_rows_0"])))["images"][
        0, :, :, 0
    ].numpy()
    centroid = [np.average(axis + 0.5, weights=brightness) for axis in np.indices(size)]
    # The resized size is truncated but the scale is not, which is worth up to a pixel.
    np.testing.assert_allclose(centroid, [v / depth, u / depth], atol=1.2)
