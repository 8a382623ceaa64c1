import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bevperc import Assembler, Camera, SweepBuffer
from bevperc.config import PointConfig
from bevperc.config.model import Reference
from bevperc.errors import ConfigError, FrameError
from bevperc.sensors.axes import model_to_vehicle
from bevperc.sensors.geometry import inverse
from bevperc.sensors.needs import Needs
from bevperc.sensors.transforms import Placement, TransformTree

EPOCH = 1.7e9
NEEDS = Needs(("front", "back"), PointConfig(sweeps=2))
LANDMARK = np.array([30.0, 7, 1, 1])
MOUNTS = {"top": model_to_vehicle(Reference(x=1, z=2, yaw=90)), "side": model_to_vehicle(Reference(y=1, yaw=-30))}


def pose_at(seconds):
    return model_to_vehicle(Reference(x=15 * seconds, y=2 * seconds, yaw=20 * seconds % 360))


def camera_at(seconds):
    """Its pixels tell when it fired."""
    return Camera(np.full((4, 4, 3), round(seconds * 100) % 256, np.uint8), np.diag([4, 4, 1]), np.eye(4))


def readings(seconds=1.0):
    """Each as (when, sensor). LiDARs run at 10 Hz, cameras at 10 and 20, and odometry at 50."""
    rates = {"top": (0, 0.1), "side": (0.03, 0.1), "front": (-0.04, 0.1), "back": (0.01, 0.05), "pose": (-0.055, 0.02)}
    return sorted(
        (when, name)
        for name, (first, step) in rates.items()
        for when in np.arange(first, seconds + first + 0.1 * (name == "pose") - 1e-9, step)
    )


def add(assembler, when, name):
    if name == "pose":
        assembler.add_pose(EPOCH + when, pose_at(when))
    elif name in MOUNTS:
        seen = inverse(pose_at(when) @ MOUNTS[name]) @ LANDMARK
        scan = [[*seen[:3], 9], [0, 0, 0, 9], [np.nan, 1, 1, 9]]
        assembler.add_scan(name, EPOCH + when, np.array(scan), MOUNTS[name])
    else:
        assembler.add_image(name, EPOCH + when, camera_at(when))


def assemble(arrivals, needs=NEEDS, **options):
    assembler, frames = Assembler(needs, list(MOUNTS), **options), []
    for arrival in arrivals:
        add(assembler, *arrival)
        frames += assembler.frames()
    return [*frames, *assembler.finish()]


def times(frames):
    return [round(frame.timestamp - EPOCH, 3) for frame in frames]


def kinds(frame):
    return {(each.kind, each.sensor) for each in frame.warnings}


def assert_true_to_the_world(frames):
    assert times(frames) == [index / 10 for index in range(10)]
    for index, frame in enumerate(frames):
        assert frame.warnings == ()
        np.testing.assert_allclose(frame.pose, pose_at(now := index / 10), atol=1e-4)
        assert len(frame.points) == (4 if index == 1 else 6)
        np.testing.assert_allclose(frame.points[:, :3] - (inverse(frame.pose) @ LANDMARK)[:3], 0, atol=1e-3)
        for name, offset in {"front": -0.04, "back": 0.01}.items():
            np.testing.assert_array_equal(frame.cameras[name].image, camera_at(now + offset).image)
            np.testing.assert_allclose(frame.pose @ frame.cameras[name].extrinsics, pose_at(now + offset), atol=1e-4)


@given(st.lists(st.floats(0, 0.2), min_size=5, max_size=5))
def test_each_sensor_may_lag_by_its_own_amount(lags):
    lag = dict(zip([*MOUNTS, *NEEDS.cameras, "pose"], lags, strict=True))
    assert_true_to_the_world(assemble(sorted(readings(), key=lambda each: each[0] + lag[each[1]])))


@given(st.permutations(readings()))
def test_a_batch_may_come_in_any_order(arrivals):
    assembler = Assembler(NEEDS, list(MOUNTS))
    for arrival in arrivals:
        add(assembler, *arrival)
    assert_true_to_the_world(list(assembler.finish()))


def test_a_frame_comes_as_soon_as_it_is_whole():
    assembler = Assembler(NEEDS, list(MOUNTS))
    delays = [
        when - (frame.timestamp - EPOCH)
        for when, name in readings()
        if not add(assembler, when, name)
        for frame in assembler.frames()
    ]
    assert delays == pytest.approx([0.045] * 10, abs=1e-3)


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("sensor", ["front", "side", "top"])
def test_a_sensor_that_stops_and_returns(sensor, live):
    frames = assemble([(when, name) for when, name in readings(3) if name != sensor or not 0.55 < when < 2], live=live)
    assert max(np.diff(times(frames))) < 0.5
    assert all(kinds(frame) == {("stale_sensor", sensor)} for frame in frames if 1 < frame.timestamp - EPOCH < 1.8)
    assert all(not frame.warnings for frame in frames if not 0.6 < frame.timestamp - EPOCH < 2.2)
    assert times(frames)[-5:] == [2.5, 2.6, 2.7, 2.8, 2.9]


@pytest.mark.parametrize("live", [False, True])
def test_a_log_that_loops(live):
    frames = assemble(readings() * 3, live=live)
    assert times(frames) == [index / 10 for index in range(10)] * 3
    assert [index for index, frame in enumerate(frames) if frame.warnings] == [10, 20]
    assert kinds(frames[10]) == {("sweeps_reset", "lidar")}


def test_frames_without_a_pose_have_no_history():
    frames = assemble([(when, name) for when, name in readings(5) if name != "pose" or not 1 < when < 4])
    blind = [frame for frame in frames if ("no_pose", None) in kinds(frame)]
    assert len(frames) == 50
    assert 25 <= len(blind) <= 30
    assert len({frame.scene for frame in frames}) == len(blind) + 2
    assert not any(frame.points[:, 4].any() for frame in blind)


def test_sweeps_are_a_sweep_buffers():
    scans, buffer = (
        np.random.default_rng(0).uniform(-3, 200, (4, 500, 4)).astype(np.float32) % 9,
        SweepBuffer(2, origin=(1, 0)),
    )
    assembler = Assembler(Needs((), NEEDS.cloud, Reference(x=1)), ["top"])
    for index, scan in enumerate(scans):
        assembler.add_pose(index, pose_at(index / 10))
        assembler.add_scan("top", index, scan)
        buffer.add(scan, index, pose_at(index / 10))
        np.testing.assert_allclose(next(assembler.frames()).points, buffer.points(), atol=1e-6)


def test_a_driver_may_reuse_its_buffer_and_odd_intensity_is_said():
    assembler, camera, scan = (
        Assembler(Needs(["front"], NEEDS.cloud), ["top"], world="base_link"),
        camera_at(1),
        np.ones((1, 4)),
    )
    assembler.add_image("front", 0, camera)
    assembler.add_scan("top", 0, scan)
    camera.image[:], scan[:] = 0, 0
    (frame,) = assembler.frames()
    assert (frame.cameras["front"].image.min(), frame.points[0, 0], kinds(frame)) == (
        100,
        1,
        {("intensity_range", "top")},
    )


@pytest.mark.parametrize("sensors", [("front", "pose"), ("top", "side", "front", "back", "pose")])
def test_memory_is_bounded_even_if_no_frame_is_taken(sensors):
    assembler, sizes = Assembler(NEEDS, list(MOUNTS)), []
    tracemalloc.start()
    for lap in range(3):
        for when in lap * 7 + np.arange(70) / 10:
            for name in sensors[:-1]:
                add(assembler, when, name)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[2] < 1.1 * sizes[1]


def test_mistakes_are_named():
    with pytest.raises(ConfigError, match="list of names"):
        Assembler(NEEDS, "top")
    assembler = Assembler(NEEDS, ["top"])
    for call, complaint in [
        (lambda: assembler.add_image("left", 0, camera_at(0)), "Expected one of"),
        (lambda: assembler.add_image("front", 1.7e18, camera_at(0)), "number of seconds"),
        (lambda: assembler.add_scan("top", 0, np.ones((5, 3))), "intensity"),
        (lambda: assembler.add_pose(0, np.eye(3)), "4x4"),
    ]:
        with pytest.raises(FrameError, match=complaint):
            call()


def test_a_tree_with_a_localiser_that_speaks_seldom():
    tree, shift = TransformTree("base_link", None, 0.15), model_to_vehicle(Reference(x=500, yaw=45))
    tree.add("map", "odom", Placement.of(shift), -60)
    tree.add("footprint", "base_link", Placement.of(MOUNTS["side"]))
    tree.add("footprint", "lidar", Placement.of(MOUNTS["top"]))
    assert tree.pose(0) is None
    for when in (0, 1):
        tree.add("odom", "footprint", Placement.of(pose_at(when)), when)
    tree.add("base_link", "map", Placement.of(shift))  # It would close a loop.
    for when in (0.3, 1.1):
        np.testing.assert_allclose(tree.pose(when), shift @ pose_at(when) @ MOUNTS["side"], atol=1e-9)
    assert (tree.world, tree.pose(1.2), tree.mount("radar", 0)) == ("map", None, None)
    np.testing.assert_allclose(tree.mount("lidar", 0), inverse(MOUNTS["side"]) @ MOUNTS["top"], atol=1e-9)
