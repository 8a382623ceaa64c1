"""The kernels that run before the stages give exactly what their references give."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from bevperc.models import create_model
from bevperc.models.bevfusion.voxels import levels
from bevperc.models.generated import generated_frames
from bevperc.runtime.transfer import Transfer
from bevperc_plugins import use
from tests.helpers import TINY_FUSION, fusion_config

CONFIG = fusion_config(lidar=TINY_FUSION["lidar"] | {"site_capacity": [2, 1, 0.2, 0.02]})
RANDOM = np.random.default_rng(0)
CLOUDS = {
    "empty": np.empty((0, 5)),
    "one voxel": RANDOM.uniform([1, 5, 0, 0, 0], [1.2, 5.2, 0.2, 99, 0.5], (300, 5)),
    "every capacity overflows": RANDOM.uniform([-7, -5, -3.2, 0, 0], [11, 21, 3.2, 99, 0.5], (2000, 5)),
    "on cell borders": RANDOM.integers([-24, -16, -12, 0, 0], [41, 81, 13, 9, 1], (150, 5)) / 4,
    "not finite": np.where(RANDOM.random((99, 5)) < 0.1, [np.nan, np.inf, 1e38, -np.inf, np.nan], 1.0),
}


def prepare(points, way, device):
    model, (frame,) = create_model(CONFIG), generated_frames(CONFIG, 1)
    inputs = Transfer(model.inputs, device)
    inputs.upload(model.feed_all(replace(frame, points=CLOUDS["every capacity overflows"])))  # It leaves stale rows.
    inputs.upload(model.feed_all(replace(frame, points=points, cameras=frame.cameras | {"back": None})))
    steps = model.preparations()
    steps["prepare"].images.forward = lambda source_rows_0: {
        "images": source_rows_0
    }  # The resize is slow to interpret, and has its own tests.
    with use(way):
        made = [step.to(device).run(inputs.on_device.tensors) for step in steps.values()]
    return {name: tensor.cpu() for outputs in made for name, tensor in outputs.items()}


@pytest.mark.parametrize("name", CLOUDS)
def test_kernels_equal_their_references(name, device):
    expected, actual = prepare(CLOUDS[name], "reference", torch.device("cpu")), prepare(CLOUDS[name], "kernel", device)
    torch.testing.assert_close(actual.pop("voxels"), expected.pop("voxels"))  # Only the order of a sum differs.
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)
    if "overflows" in name:
        assert (actual["sites_needed"] > torch.tensor([level.capacity for level in levels(CONFIG)])).all()


@pytest.mark.long
def test_twenty_runs_give_the_same_bits(device):
    points = np.vstack([CLOUDS["one voxel"], CLOUDS["every capacity overflows"]])
    first, *others = (prepare(points, "kernel", device) for _ in range(20))
    for other in others:
        torch.testing.assert_close(other, first, atol=0, rtol=0)
