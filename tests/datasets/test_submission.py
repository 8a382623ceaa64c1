import numpy as np
import pytest

from bevperc import Boxes, Map, Result
from bevperc.config import load_config
from bevperc.datasets.nuscenes import Placement, Sample
from bevperc.datasets.submission import to_records, writing_results
from bevperc.errors import DatasetError

CLASSES = ["car", "barrier", "bus"]
LEVEL = Placement(np.array([1.0, 0, 0, 0]), np.zeros(3))


def config(classes):
    return load_config("sparse4d-demo", classes=classes)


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

    mount = Placement.of({"rotation": [0.7, 0.02, -0.01, -0.7], "translation": [0.9, 0, 1.8]})
    ego = Placement.of({"rotation": [0.5, 0.1, 0.05, 0.8], "translation": [400, 1100, 0]})
    expected = box_class([9.0, 0, 0], [2, 4, 1], Quaternion(axis=[0, 0, 1], angle=0.7), velocity=(0.6, 0.8, 0))
    for placement in (mount, ego):
        expected.rotate(Quaternion(placement.rotation))
        expected.translate(placement.translation)
    (record,) = to_records(Sample("t", "s", 0, mount, ego), boxes([9], [0], [1], [True]), CLASSES)["detection"]
    np.testing.assert_allclose(
        [*record["translation"], *record["size"], *record["rotation"], *record["velocity"]],
        [*expected.center, *expected.wlh, *expected.orientation, *expected.velocity[:2]],
    )


def test_ranges_attributes_and_tracks():
    ahead = Placement(LEVEL.rotation, np.array([1.0, 0, 0]))  # Ranges are from the vehicle, not the sensor.
    found = boxes([48.5, 49.5, 28, 30, 5, 5], [0, 0, 1, 1, 2, 0], [0.21, 0, 1, 0, 0.19, 0], [True] * 5 + [False])
    records = to_records(Sample("t", "scene-1", 0, ahead, LEVEL), found, CLASSES)
    attributes = ["vehicle.moving", "", "vehicle.stopped", "vehicle.parked"]
    assert [record["attribute_name"] for record in records["detection"]] == attributes
    assert [record["tracking_id"] for record in records["tracking"]] == ["scene-1-0", "scene-1-4"]


def test_a_failed_run_keeps_the_earlier_results(tmp_path):
    (tmp_path / "detection.json").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), writing_results(tmp_path, config(CLASSES)) as write:
        write(Sample("t", "s", 0, LEVEL, LEVEL), Result(boxes([9], [0], [1], [True])))
        raise KeyboardInterrupt
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"detection.json": "earlier"}


def test_foreign_classes_are_refused_before_any_work(tmp_path):
    with pytest.raises(DatasetError, match="no class tractor"), writing_results(tmp_path, config(["car", "tractor"])):
        pass


def test_a_token_is_never_a_path(tmp_path):
    result = Result(None, Map(np.zeros((1, 2, 2)), ("road",), (0, 0), 1))
    with pytest.raises(DatasetError, match="file name"), writing_results(tmp_path, config(CLASSES)) as write:
        write(Sample("../t", "s", 0, LEVEL, LEVEL), result)
