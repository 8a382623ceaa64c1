"""`bevperc ros` on a real ROS 2, which `.ci/install-ros` makes."""

import json
import os
import subprocess

import numpy as np
import pytest

from tests.helpers import ROOT, assert_one_renaming, loopback_only
from tests.sources.logs import read_lines

pytestmark = pytest.mark.ros


def in_ros(*arguments):
    environment = os.environ | {"FASTDDS_DEFAULT_PROFILES_FILE": str(ROOT / "docs/shared-memory.xml")}
    command = [*loopback_only(), os.environ["BEVPERC_ROS_PYTHON"], *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def assert_same_boxes(frames, lines):
    ids = set()
    for frame, line in zip(frames, lines, strict=True):
        assert (frame["stamp"], frame["frame"]) == (round(1e9 * line["timestamp"]), "base_link")
        for live, logged in zip(frame["boxes"], line["boxes"], strict=True):
            assert live["class"] == logged["class"]
            ids.add((live["track_id"], logged["track_id"]))
            for key in ("center", "size", "yaw", "score"):
                np.testing.assert_allclose(live[key], logged[key], atol=1e-4)
    assert_one_renaming(ids)


@pytest.mark.parametrize(
    ("preset", "silent"),
    [("bevfusion-demo", "/lidar/points"), ("sparse4d-demo", "/camera/left/image_raw")],
)
def test_a_subscriber_gets_the_boxes_of_the_bag(bevperc, demo, tmp_path, preset, silent):
    bevperc("run", demo / preset, "--bag", demo / "drive.mcap", "--track", "--out", "out")
    lines = read_lines(tmp_path / "out/scenes/drive/results.jsonl")
    got = json.loads(in_ros("-m", "benchmarks.node", demo / preset, demo / "drive.mcap", "--silent", silent))

    assert_same_boxes(got["steady"]["frames"], lines)
    maps = [f"/bevperc/map/{name}" for name in ("drivable_area", "markings") if preset == "bevfusion-demo"]
    assert got["steady"]["others"] == dict.fromkeys(["/bevperc/markers", *maps], len(lines))
    assert got["steady"]["diagnostics"][-1]["dropped_frames"] == 0

    looped, last = got["with a gap"], got["with a gap"]["diagnostics"][-1]
    assert_same_boxes(looped["frames"][:2], lines[:2])
    assert looped["frames"][-1]["stamp"] == got["steady"]["frames"][-1]["stamp"]
    assert last["warnings.stale_sensor"] >= 2
    assert last["message"] == "Running."

    rushed = got["all at once"]
    assert rushed["frames"][-1]["stamp"] == got["steady"]["frames"][-1]["stamp"]
    assert rushed["diagnostics"][-1]["dropped_frames"] > last["dropped_frames"]
    assert got["status"] == 0
