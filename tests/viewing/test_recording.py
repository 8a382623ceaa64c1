import sys
from collections import defaultdict
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from bevperc.errors import ConfigError
from bevperc.result import Map, Result
from bevperc.viewing import writing_recording
from bevperc.viewing.content import map_color
from tests.viewing.samples import CLASSES, boxes, camera, frame


@pytest.fixture
def file(tmp_path):
    pytest.importorskip("rerun", exc_type=ModuleNotFoundError)
    return tmp_path / "new" / "scene.rrd"


def record(file, *steps):
    """Writes the frames and results, and reads back `[entity below the vehicle, component][frame number]`."""
    from rerun.chunk import RrdReader

    with writing_recording(file, CLASSES) as add:
        for shot, result in steps:
            add("name", shot, result)
    logged = defaultdict(dict)
    for chunk in RrdReader(file).stream().to_chunks():
        entity = chunk.entity_path.removeprefix("/world/vehicle").lstrip("/")
        columns = chunk.to_record_batch().drop_columns(
            [name for name in ("log_time", "time") if name in chunk.timeline_names]
        )
        for row in columns.to_pylist():
            for component, value in row.items():
                if value is not None:
                    logged[entity, component][row.get("frame")] = value
    return logged


def test_poses_keep_their_precision_far_from_the_origin(file):
    poses = np.stack([np.eye(4)] * 2)
    poses[:, :2, 3] = [(5e5, 4e6), (5e5 + 0.01, 4e6 + 0.02)]
    logged = record(file, *((frame(timestamp=1.7e9 + i, pose=pose), Result(None)) for i, pose in enumerate(poses)))
    np.testing.assert_allclose(logged["", "Transform3D:translation"][1], [(0.01, 0.02, 0)], atol=1e-6)
    assert poses[0, 0, 3] == 5e5


def test_a_camera_is_a_placed_pinhole_with_a_jpeg(file):
    left = camera(1.0, height=48, width=80)
    logged = record(file, (frame(left=left), Result(None)))
    by_columns = {"Transform3D:mat3x3": left.extrinsics[:3, :3], "Pinhole:image_from_camera": left.intrinsics}
    for component, matrix in by_columns.items():
        np.testing.assert_allclose(logged["cameras/left", component][0], [matrix.T.ravel()], atol=1e-6)
    image = Image.open(BytesIO(bytes(logged["cameras/left", "EncodedImage:blob"][0][0])))
    assert (image.format, image.size) == ("JPEG", (80, 48))


def test_only_finite_points_and_sure_boxes_are_recorded(file):
    found = boxes((9, 1, 0), (5, 5, 0), yaw=np.pi / 3, track_ids=[4, 8], confirmed=[True, False])
    logged = record(file, (frame(np.array([[1, 2, 3, 9], [np.nan, 0, 0, 9]])), Result(found)))
    assert logged["points", "Points3D:positions"][0] == [[1, 2, 3]]
    assert logged["boxes", "Boxes3D:centers"][0] == [[9, 1, 0]]
    assert logged["boxes", "Boxes3D:half_sizes"][0] == [[2, 1, 1]]
    assert logged["boxes", "Boxes3D:labels"][0] == ["car 4"]
    np.testing.assert_allclose(logged["boxes", "Boxes3D:quaternions"][0], [(0, 0, 0.5, 0.75**0.5)], atol=1e-6)


def test_the_map_starts_at_its_lower_left_and_lies_under_the_boxes(file):
    probabilities = np.zeros((1, 5, 3))
    probabilities[0, 4, 0] = 1
    logged = record(file, (frame(), Result(boxes((0, 0, -1)), Map(probabilities, ("road",), (-2, 7), 0.5))))
    pixels = np.array(list(logged["map", "GridMap:data"][0][0])).reshape(3, 5, 3)
    assert np.argwhere((pixels == map_color(0)).all(2)).tolist() == [[2, 4]]
    assert logged["map", "GridMap:translation"][0] == [[-2, 7, -2]]


def test_what_a_frame_lacks_is_cleared(file):
    full = frame(np.ones((2, 3)), front=camera(), back=camera()), Result(boxes((9, 1, 0), velocities=[(1.0, 0)]))
    logged = record(file, full, (frame(front=None, back=camera()), Result(boxes())))
    cleared = {entity: list(frames) for (entity, component), frames in logged.items() if "Clear" in component}
    assert cleared == {entity: [1] for entity in ("cameras/front", "points", "boxes", "headings", "velocities")}


def test_a_failed_scene_leaves_no_file(file):
    with pytest.raises(KeyboardInterrupt), writing_recording(file, CLASSES) as add:
        add("first", frame(), Result(None))
        raise KeyboardInterrupt
    assert not list(file.parent.iterdir())


def test_recording_that_is_switched_off_is_an_error(file, monkeypatch):
    monkeypatch.setenv("RERUN", "off")
    with pytest.raises(ConfigError, match="RERUN"):
        record(file)


def test_the_missing_package_is_named_by_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rerun", None)
    with pytest.raises(ConfigError, match="`rerun` extra"), writing_recording(tmp_path / "scene.rrd", CLASSES):
        pass
    assert not list(tmp_path.iterdir())
