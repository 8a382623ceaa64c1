import numpy as np
import pytest

from bevperc import SweepBuffer
from bevperc.errors import FrameError

POLE = np.array([30.0, 7, 1, 1])  # In the world.
ROOF = [0.5, -0.9, 0, 1, 0]


def drive(buffer, steps, start=1.7e9):
    for step in range(steps):
        cos, sin = np.cos(0.1 * step), np.sin(0.1 * step)
        pose = np.array([[cos, -sin, 0, step], [sin, cos, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
        scan = np.array([[*(np.linalg.inv(pose) @ POLE)[:3], step, 31], ROOF], np.float32)
        buffer.add(scan, start + 0.05 * step, pose)
        scan[:], pose[:] = np.nan, np.nan  # A driver reuses its buffers.
    return buffer.points()


def test_the_newest_nine_line_up_newest_first_without_the_roof():
    newest, roof, *earlier = drive(SweepBuffer(), 12)
    np.testing.assert_allclose(roof, ROOF)
    np.testing.assert_allclose(
        [newest, *earlier], [[*newest[:3], 11 - age, 0.05 * age] for age in range(10)], atol=1e-5
    )


@pytest.mark.parametrize("sweeps", [0, 9])
def test_a_lone_scan_is_padded_with_itself(sweeps):
    cloud = drive(SweepBuffer(sweeps), 1)
    assert cloud.dtype == np.float32
    np.testing.assert_allclose(cloud, [[30, 7, 1, 0, 0], ROOF] + [[30, 7, 1, 0, 0]] * sweeps)


@pytest.mark.parametrize("jump", [-1, 3])
def test_a_jump_in_time_forgets_earlier_scans(jump):
    buffer = SweepBuffer()
    drive(buffer, 4)
    np.testing.assert_array_equal(drive(buffer, 1, start=1.7e9 + jump), drive(SweepBuffer(), 1))


def test_mistakes_are_named_and_lose_nothing():
    buffer = SweepBuffer()
    with pytest.raises(FrameError, match="empty"):
        buffer.points()
    before = drive(buffer, 3)
    good = {"scan": np.zeros((1, 4)), "timestamp": 0.0, "pose": np.eye(4)}
    for name, bad in {"scan": np.zeros((1, 3)), "timestamp": 1.7e18, "pose": np.zeros((4, 4))}.items():
        with pytest.raises(FrameError, match=f"^{name} is"):
            buffer.add(**good | {name: bad})
    np.testing.assert_array_equal(buffer.points(), before)
