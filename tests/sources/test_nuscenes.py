import sys

import numpy as np
import pytest

from bevperc.datasets import NuScenes
from bevperc.errors import DatasetError


def test_frames_come_back_as_written(dataroot, frames):
    read = list(NuScenes(dataroot, "v1.0-mini").frames("mini_val", cameras=list(frames[0].cameras)))
    assert [frame.scene for frame in read] == ["scene-0103"] * 2 + ["scene-0916"] * 2
    for actual, expected in zip(read, frames, strict=True):
        assert actual.timestamp == pytest.approx(expected.timestamp, abs=1e-6)
        np.testing.assert_allclose(actual.pose, expected.pose, atol=1e-9)
        for name, camera in expected.cameras.items():
            for field in ("image", "intrinsics", "extrinsics"):
                np.testing.assert_allclose(getattr(actual.cameras[name], field), getattr(camera, field), atol=1e-9)


def test_clouds_hold_the_earlier_scans(dataroot, frames):
    first, second, *_ = NuScenes(dataroot).frames(cameras=[])
    assert first.points.tolist() == [[5, 0, 0, 40, 0]] * 10
    seen_before = np.linalg.inv(second.pose) @ first.pose @ [5, 0, 0, 1]
    expected = [[5, 0, 0, 40, 0], [*seen_before[:3], 40, second.timestamp - first.timestamp]]
    np.testing.assert_allclose(second.points, expected, atol=1e-5)


def test_a_truncated_scan_is_named_unless_no_points_are_wanted(dataroot):
    (dataroot / "sample-0.bin").write_bytes(bytes(12))
    assert next(NuScenes(dataroot).frames(cameras=[], points=False)).points is None
    assert "sample-0.bin" in next(NuScenes(dataroot).frames(cameras=[])).warnings[0]


def test_choosing_samples(dataroot):
    dataset = NuScenes(dataroot)
    assert [len(dataset.scene_names(split)) for split in (None, "mini_val", "mini_train")] == [2, 2, 1]
    assert dataset.scene_names(scene="scene-0061") == ["scene-0061"]


@pytest.mark.parametrize(
    ("message", "attempt"),
    [
        ("holds samples/", lambda root: NuScenes(root / "v1.0-mini")),
        ("It has v1.0-mini", lambda root: NuScenes(root, "v1.0-test")),
        ("no split 'val'. Choose from mini_train, mini_val", lambda root: NuScenes(root).frames("val")),
        ("no samples of scene-0061 in the split", lambda root: NuScenes(root).frames("mini_val", scene="scene-0061")),
        ("has no CAM_FRONT, only LIDAR_TOP, front", lambda root: next(NuScenes(root).frames())),
    ],
)
def test_mistakes_are_named(dataroot, message, attempt):
    with pytest.raises(DatasetError, match=message):
        attempt(dataroot)


def test_without_the_devkit(dataroot, monkeypatch):
    monkeypatch.setitem(sys.modules, "nuscenes", None)
    with pytest.raises(DatasetError, match="`nuscenes` extra"):
        NuScenes(dataroot)
