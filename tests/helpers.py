import os
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import torch

from bevperc.bundle import Bundle
from bevperc.models import create_model
from bevperc.models.base import Motion
from bevperc.models.generated import generated_frames
from bevperc.models.loading import load_config
from bevperc.models.weights import load_stages, random_weights
from bevperc.runtime.transfer import Transfer
from bevperc.sensors.checker import FrameChecker
from bevperc.sensors.continuity import Moment
from bevperc.steps import run_steps

ROOT = Path(__file__).parent.parent
HAS_GPU = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs an NVIDIA GPU")
needs_interpreter = pytest.mark.skipif(HAS_GPU, reason="with a GPU, Triton's interpreter is off")

TINY_V3 = {
    "checkpoint": None,
    "cameras": ["front", "left", "back", "right"],
    "trained_cameras": 4,
    "classes": ["car", "bicycle", "pedestrian"],
    "images": {"source_size": [180, 320], "input_size": [64, 160]},
    "backbone": {"depth": 14, "width": 8},
    "width": 64,
    "layers": 3,
    "instances": 96,
    "bank_size": 64,
    "boxes": 40,
}
TINY_V2 = TINY_V3 | {
    "version": 2,
    "cameras": ["CAM_FRONT", "CAM_BACK", "CAM_BACK_LEFT"],
    "trained_cameras": 3,
    "images": {"source_size": [75, 131], "input_size": [37, 90]},
    "width": 24,
    "layers": 2,
    "instances": 11,
    "bank_size": 7,
    "boxes": 9,
}

BOX_RANGE = {"x": [-30, 30], "y": [-30, 30], "z": [-10, 10]}
# Not square, off centre, and small enough for Triton's interpreter.
TINY_FUSION = {
    "range": {"x": [-6, 10], "y": [-4, 20], "z": [-3, 3]},
    "max_points": 2000,
    "cameras": ["front", "back"],
    "images": {"source_size": [70, 130], "input_size": [40, 72], "scale": 0.6},
    "camera": {
        "backbone": {"type": "swin", "width": 8, "depths": [2, 2, 1, 1], "heads": [1, 2, 2, 4], "window": 4},
        "neck_width": 12,
        "lift": "depth-lss",
        "depth": [1, 22],
        "depth_step": 1.5,
        "width": 6,
        "cell": 1,
    },
    "lidar": {
        "voxel_size": [0.25, 0.25, 0.25],
        "max_voxels": 160,
        "widths": [4, 6, 8, 10],
        "site_capacity": [2, 2, 1, 1],
    },
    "fuser_width": 16,
    "decoder": {"type": "second", "widths": [8, 12], "layers": [2, 2], "neck_width": 8},
    "classes": ["car", "bicycle", "pedestrian"],
    "detection": {
        "type": "transfusion",
        "box_range": BOX_RANGE,
        "width": 16,
        "proposals": 12,
        "no_peak_test": ["pedestrian"],
    },
    "map": {"classes": ["road", "divider"], "x": [-5, 11], "y": [0, 10], "cell": 0.5},
}
# The same with every other kind of part.
TINY_ALTERNATIVE = TINY_FUSION | {
    "camera": TINY_FUSION["camera"]
    | {"backbone": {"type": "resnet", "depth": 14, "width": 4}, "lift": "lss", "downsample": 1},
    "lidar": TINY_FUSION["lidar"] | {"resample": True},
    "decoder": {"type": "resnet", "widths": [8, 8, 12], "neck_width": 8},
    "detection": {
        "type": "center",
        "box_range": BOX_RANGE,
        "width": 8,
        "proposals": 15,
        "tasks": [
            {"classes": ["car"], "nms_squared_distance": 4},
            {"classes": ["bicycle", "pedestrian"], "nms_scales": [1, 2.5]},
        ],
    },
    "map": TINY_FUSION["map"] | {"type": "aspp", "widths": [8, 8, 6, 6]},
}


def sparse4d_config(base=TINY_V3, **changes):
    return load_config("sparse4d-v3-r50", **base | changes)


def fusion_config(base=TINY_FUSION, **changes):
    return load_config("bevfusion-det", **base | changes)


def frames_for(bundle, count, seed=0):
    return list(generated_frames(Bundle(bundle).manifest.config, count, seed))


def drive_modules(config, frames, weights=None):
    """Each frame's result straight from the model's modules, which spares a test an export."""
    model = create_model(config)
    steps = {**model.preparations(), **load_stages(model, weights or random_weights(model))}
    state, last = {name: entry.spec.zeros() for name, entry in model.state.items()}, None
    for frame in frames:
        frame = FrameChecker(config).check(frame)
        now = Moment(frame.timestamp, frame.pose)
        inputs = Transfer(model.inputs, torch.device("cpu"))
        inputs.upload(model.feed_all(frame, last and Motion(now.seconds_since(last), now.axes_from(last))))
        with torch.no_grad():
            known = run_steps({name: step.run for name, step in steps.items()}, inputs.on_device.tensors | state)
        state, last = {name: known[entry.output] for name, entry in model.state.items()}, now
        yield model.finish({name: known[name].numpy() for name in model.results})


def run_modules(config, frame, weights=None):
    return next(drive_modules(config, [frame], weights))


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def run_program(name, *arguments, package="tests.programs", without=()):
    """Run a script in a process of its own, and return what it printed."""
    environment = {key: value for key, value in os.environ.items() if key not in without}
    command = [sys.executable, "-m", f"{package}.{name}", *arguments]
    done = subprocess.run(list(map(str, command)), cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def loopback_only():
    """The words that put a command in a network namespace of its own. Whatever it starts ends with it."""
    namespace = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc", "--ipc"]
    words = [*namespace, "sh", "-c", 'ip link set lo up && mount -t tmpfs tmpfs /dev/shm && "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*words, "true"], capture_output=True).returncode:
        if os.environ.get("CI"):
            pytest.fail("CI must be able to make a network namespace")
        pytest.skip("Cannot make a network namespace")
    return words


def assert_identical(a, b, *, ids=True):
    for field in fields(a):
        if ids or field.name != "track_ids":
            np.testing.assert_array_equal(getattr(a, field.name), getattr(b, field.name), err_msg=field.name)


def match(expected, actual, tolerance=2e-3):
    """Asserts that two `Boxes` are one set, and returns the pairs of track ids that this implies."""
    a, b = (
        np.column_stack(
            [x.centers, x.sizes, np.sin(x.yaws), np.cos(x.yaws), x.scores, x.labels]
            + [x.velocities] * (x.velocities is not None)
        )
        for x in (expected, actual)
    )
    distance = np.abs(a[:, None] - b[None]).max(2)
    nearest = distance.argmin(1)
    assert distance.min(1).max() < tolerance
    assert len(set(nearest)) == len(a) == len(b)
    if expected.track_ids is None:
        return set()
    return set(zip(expected.track_ids.tolist(), actual.track_ids[nearest].tolist(), strict=True))


def assert_one_renaming(pairs):
    assert len({a for a, _ in pairs}) == len({b for _, b in pairs}) == len(pairs)


def assert_close(expected, actual):
    """For two results of a model without tracks."""
    match(expected.boxes, actual.boxes)
    np.testing.assert_allclose(actual.map.probabilities, expected.map.probabilities, atol=1e-4)
    assert actual.warnings == expected.warnings
