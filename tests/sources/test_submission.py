import json
from dataclasses import replace

import numpy as np
import pytest

from bevperc import Boxes
from bevperc.results.submission import to_records, write_submissions
from bevperc.sensors.rotations import rigid_transform
from bevperc.sources.nuscenes import Keyframe
from tests.helpers import contents, sparse4d_config

CLASSES = ["car", "barrier", "bus"]
LEVEL = np.eye(4)


def boxes(distances, labels, speeds, confirmed):
    count = len(labels)
    return Boxes(
        centers=np.outer(distances, [1, 0, 0]),
        sizes=np.tile([4.0, 2, 1], (count, 1)),
        yaws=np.full(count, 0.7),
        velocities=np.outer(speeds, [0.6, 0.8]),
        scores=np.full(count, 0.5),
        labels=np.array(labels),
        track_ids=np.arange(count),
        confirmed=np.array(confirmed),
    )


def test_geometry_equals_the_devkits_on_a_tilted_vehicle():
    box_class = pytest.importorskip("nuscenes.utils.data_classes").Box
    from pyquaternion import Quaternion

    placements = ([0.7, 0.02, -0.01, -0.7], [0.9, 0, 1.8]), ([0.5, 0.1, 0.05, 0.8], [400, 1100, 0])
    mount, ego = (rigid_transform(np.roll(rotation, -1), translation) for rotation, translation in placements)
    expected = box_class([9.0, 0, 0], [2, 4, 1], Quaternion(axis=[0, 0, 1], angle=0.7), velocity=(0.6, 0.8, 0))
    for rotation, translation in placements:
        expected.rotate(Quaternion(rotation).normalised)
        expected.translate(np.array(translation))
    (record,) = to_records(Keyframe("t", "s", mount, ego), boxes([9], [0], [1], [True]), CLASSES)["detection"]
    np.testing.assert_allclose(
        [*record["translation"], *record["size"], *record["rotation"], *record["velocity"]],
        [*expected.center, *expected.wlh, *expected.orientation, *expected.velocity[:2]],
    )


def test_ranges_attributes_and_tracks():
    ahead = rigid_transform([0, 0, 0, 1], [1, 0, 0])  # Ranges are from the vehicle, not the sensor.
    found = boxes([48.5, 49.5, 28, 30, 5, 5], [0, 0, 1, 1, 2, 0], [0.21, 0, 1, 0, 0.19, 0], [True] * 5 + [False])
    records = to_records(Keyframe("t", "scene-1", ahead, LEVEL), found, CLASSES)
    attributes = ["vehicle.moving", "", "vehicle.stopped", "vehicle.parked"]
    assert [record["attribute_name"] for record in records["detection"]] == attributes
    assert [record["tracking_id"] for record in records["tracking"]] == ["scene-1-0", "scene-1-4"]


def test_a_failed_write_keeps_the_earlier_submission(tmp_path):
    def interrupted():
        yield Keyframe("t", "s", LEVEL, LEVEL), boxes([9], [0], [1], [True])
        raise KeyboardInterrupt

    (tmp_path / "detection.json").write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        write_submissions(tmp_path, sparse4d_config(classes=CLASSES), interrupted(), tracked=True)
    assert contents(tmp_path) == {"detection.json": b"earlier"}


def test_a_class_of_ones_own_has_no_range_limit_and_a_box_may_have_no_velocity(tmp_path, caplog):
    found = replace(boxes([110, 110], [0, 1], [1, 1], [True, True]), velocities=None)
    write_submissions(
        tmp_path, sparse4d_config(classes=["car", "tractor"]), [(Keyframe("t", "s", LEVEL, LEVEL), found)], tracked=True
    )
    (record,) = json.loads((tmp_path / "detection.json").read_text())["results"]["t"]
    assert (record["detection_name"], record["velocity"]) == ("tractor", [0, 0])
    assert "no class tractor" in caplog.text
