"""Frames that would give a wrong result without a word, and real rigs that must not be taken for those."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from bevperc import Camera, Engine, Frame, FrameWarning, SweepBuffer
from bevperc.demo import drive
from bevperc.errors import FrameError
from bevperc.models.loading import load_config
from bevperc.sensors.checker import FrameChecker
from bevperc.sensors.geometry import inverse
from bevperc.sensors.rotations import rigid_transform

CONFIG = load_config("bevfusion-demo")
DRIVE = list(drive(0, 12))
FRAME = DRIVE[0][0]
OPTICAL_TO_LINK = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]])


def with_cameras(frame, **changes):
    def changed(camera):
        return replace(camera, **{name: change(getattr(camera, name)) for name, change in changes.items()})

    return replace(frame, cameras={name: changed(camera) for name, camera in frame.cameras.items()})


def kinds(result):
    return [(warning.kind, warning.sensor) for warning in result.warnings]


def found_ahead(bundle, live):
    """How many of the objects that the front camera sees well are found."""
    found = 0
    with Engine(bundle, device="cpu") as engine:
        for frame, truth in DRIVE:
            cameras = {name: frame.cameras[name] if name in live else None for name in engine.cameras}
            boxes, (x, y, _) = engine.run(replace(frame, cameras=cameras)).boxes, truth.boxes.centers.T
            gaps = np.linalg.norm(truth.boxes.centers[np.abs(x) < y, None] - boxes[boxes.scores > 0.3].centers, axis=2)
            found += (gaps < 2).any(1).sum()
    return found


def test_losing_three_cameras_does_not_blind_the_fourth(demo):
    with_all = found_ahead(demo / "sparse4d-demo", CONFIG.cameras)
    assert found_ahead(demo / "sparse4d-demo", ["front"]) >= 0.85 * with_all > 8


MISTAKES = {
    "inverted": ({"extrinsics": inverse}, "camera_upright"),
    "camera_link": ({"extrinsics": lambda matrix: matrix @ OPTICAL_TO_LINK.T}, "camera_upright"),
    "OpenGL's axes": ({"extrinsics": lambda matrix: matrix * [1, -1, -1, 1]}, "camera_upright"),
    "millimetres": ({"extrinsics": lambda matrix: matrix * [1, 1, 1, 1e3] / [[1], [1], [1], [1e3]]}, "camera_distance"),
    **{
        f"intrinsics at {factor}": ({"intrinsics": lambda k, f=factor: k * [[f], [f], [1]]}, "principal_point")
        for factor in (0.5, 2 / 3, 1.5, 2)
    },
}


@pytest.mark.parametrize(("changes", "check"), MISTAKES.values(), ids=MISTAKES)
def test_a_wrong_calibration_is_refused_with_the_way_on(changes, check):
    checker, frame = FrameChecker(CONFIG), with_cameras(FRAME, **changes)
    checker.check(FRAME)  # What it remembers must not let the change through.
    with pytest.raises(FrameError, match=rf"frame.cameras\['front'\].* `skip_checks: \[{check}\]`"):
        checker.check(frame)
    assert FrameChecker(load_config("bevfusion-demo", skip_checks=[check])).check(frame).warnings == ()


KITTI = np.array([[2e-4, 0.0104, 0.9999, 0.27], [-0.9999, 0.0106, 1e-4, 0.06], [-0.0106, -0.9999, 0.0105, -0.07]])
ON_A_POLE = rigid_transform([0, np.sin(np.radians(15)), 0, np.cos(np.radians(15))], [3, -12, 8]) @ OPTICAL_TO_LINK


@pytest.mark.parametrize(
    ("size", "intrinsics", "extrinsics"),
    [
        ((375, 1242), [[721.5, 0, 609.6], [0, 721.5, 172.9], [0, 0, 1]], np.vstack([KITTI, [0, 0, 0, 1]])),
        ((1200, 1920), [[1400, 0, 967], [0, 1400, 581], [0, 0, 1]], ON_A_POLE),
        ((886, 1920), [[2070, 0, 955], [0, 2070, 240], [0, 0, 1]], OPTICAL_TO_LINK),
    ],
    ids=["KITTI", "8 m up and looking 30 degrees down", "with the sky cropped off"],
)
def test_real_rigs_pass(size, intrinsics, extrinsics):
    config = load_config("bevfusion-det", cameras=["only"], source_size=size)
    frame = Frame(
        0.0, np.eye(4), {"only": Camera(np.zeros((*size, 3), np.uint8), intrinsics, extrinsics)}, FRAME.points
    )
    assert FrameChecker(config).check(frame).warnings == ()


@pytest.mark.parametrize("dead_returns", [0, 3000])
def test_a_cloud_in_millimetres_is_refused(dead_returns):
    points = np.vstack([np.zeros((dead_returns, 5)), FRAME.points * [1000, 1000, 1000, 1, 1]])
    with pytest.raises(FrameError, match=r"in metres.*points_in_range"):
        FrameChecker(CONFIG).check(replace(FRAME, points=points))


@pytest.mark.parametrize("points", [np.empty((0, 5)), np.zeros((5000, 5)), np.full((5000, 5), np.nan)])
def test_a_cloud_with_no_returns_is_not_a_clear_road(points):
    assert kinds(FrameChecker(CONFIG).check(replace(FRAME, points=points))) == [("no_points", "lidar")]


def test_the_demos_sweep_buffer_gives_what_it_was_trained_on(demo):
    with Engine(demo / "bevfusion-demo", device="cpu") as engine:
        buffer = engine.sweep_buffer()
        for frame, _ in DRIVE[:3]:
            buffer.add(frame.points, frame.timestamp, frame.pose)
        np.testing.assert_array_equal(buffer.points(), frame.points)
        (published := SweepBuffer()).add(frame.points, frame.timestamp, frame.pose)
        with pytest.raises(FrameError, match=r"up to 9 earlier scans.* trained on 0"):
            engine.run(replace(frame, points=published.points()))


def test_a_buffer_that_is_no_longer_fed_is_masked_and_a_frozen_driver_is_reported():
    checker, buffer, later = FrameChecker(CONFIG), SweepBuffer(0), DRIVE[4][0]
    buffer.add(FRAME.points, FRAME.timestamp, FRAME.pose)
    assert kinds(checker.check(replace(FRAME, points=buffer.points()))) == []
    stale = checker.check(replace(later, points=buffer.points()))
    assert (kinds(stale), len(stale.points)) == ([("stale_points", "lidar")], 0)
    assert kinds(checker.check(replace(later, points=FRAME.points))) == [("stale_points", "lidar")]


def test_a_buffers_reset_reaches_one_result_and_slow_scans_run():
    checker, buffer, found = FrameChecker(load_config("bevfusion-det-lidar")), SweepBuffer(), []
    for seconds in [*np.arange(12) * 1.2, 99, 99.1]:
        buffer.add(FRAME.points[:900], seconds, np.eye(4))
        found.append(kinds(checker.check(Frame(float(seconds), np.eye(4), points=buffer.points()))))
    assert found == [[]] * 12 + [[("sweeps_reset", "lidar")], []]
    assert type(buffer.points().max()) is np.float32


def test_a_pose_in_float32_is_refused_only_far_from_the_origin():
    checker, far = FrameChecker(CONFIG), rigid_transform([0, 0, 0.3, 1], [512_345.678, 5_401_234.567, 300])
    for pose in (far.astype(np.float32), far.astype(np.float32).tolist()):
        with pytest.raises(FrameError, match=r"float32, whose steps at 5401234 m are 0.5 m"):
            checker.check(replace(FRAME, pose=pose))
    for pose in (far, rigid_transform([0, 0, 0.3, 1], [1800.1, 2400.2, 0]).astype(np.float32)):
        assert FrameChecker(CONFIG).check(replace(FRAME, pose=pose)).warnings == ()


def test_warnings_are_strings_with_a_kind_and_a_sensor(v3_bundle, frames):
    with Engine(v3_bundle, device="cpu") as engine:
        engine.run(frames[0])
        result = engine.run(
            replace(frames[1], timestamp=frames[0].timestamp, cameras=frames[1].cameras | {"left": None})
        )
        assert kinds(result) == [("repeated_timestamp", None), ("masked_camera", "left")]
        assert kinds(engine.run(replace(frames[2], timestamp=0.0))) == [("history_reset", None)]
    copied = pickle.loads(pickle.dumps(result)).warnings[1]
    assert isinstance(copied, str) and isinstance(copied, FrameWarning)
    assert (copied, copied.sensor) == ("The camera left is None, so it was masked.", "left")
