import os
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import torch

from bevperc.bundle import Bundle
from bevperc.generated import generated_frames

ROOT = Path(__file__).parent.parent
HAS_GPU = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs an NVIDIA GPU")
needs_interpreter = pytest.mark.skipif(HAS_GPU, reason="with a GPU, Triton's interpreter is off")

TINY_V2 = {
    "version": 2,
    "cameras": ["CAM_FRONT", "CAM_BACK", "CAM_BACK_LEFT"],
    "images": {"source_size": [75, 131], "input_size": [37, 90]},
    "width": 24,
    "layers": 2,
    "instances": 11,
    "bank_size": 7,
    "boxes": 9,
}


def frames_for(bundle, count, seed=0):
    return list(generated_frames(Bundle(bundle).manifest.config, count, seed))


def run_program(name, *arguments, without=()):
    """Run one of tests/programs in a process of its own, and return what it printed."""
    environment = {key: value for key, value in os.environ.items() if key not in without}
    command = [sys.executable, ROOT / "tests/programs" / f"{name}.py", *arguments]
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def assert_identical(a, b, *, ids=True):
    for field in fields(a):
        if ids or field.name != "track_ids":
            np.testing.assert_array_equal(getattr(a, field.name), getattr(b, field.name), err_msg=field.name)


def match(expected, actual, tolerance=2e-3):
    """Asserts that two `Boxes` are one set, and returns the pairs of track ids that this implies."""
    a, b = (
        np.column_stack([x.centers, x.sizes, np.sin(x.yaws), np.cos(x.yaws), x.velocities, x.scores, x.labels])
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
