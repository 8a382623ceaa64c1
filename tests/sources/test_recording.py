import numpy as np
import pytest
from PIL import Image

from bevperc import SweepBuffer
from bevperc.config import PointConfig
from bevperc.datasets import Recording
from bevperc.errors import DatasetError
from bevperc.models.generated import generated_frames
from bevperc.sources.recording import Recordings
from bevperc.sources.scan_files import read_scan
from bevperc.sources.selection import Selection
from tests.helpers import fusion_config
from tests.sources.logs import edit_lines, edit_rig, write_log

FRAMES = list(generated_frames(fusion_config(), 4))
XYZI = ("x", "y", "z", "intensity")


@pytest.fixture
def log(tmp_path):
    return write_log(tmp_path / "tournée 1", FRAMES)


@pytest.mark.parametrize("windows", [False, True])
def test_frames_come_back_as_written(log, windows):
    if windows:
        for file in (log / "rig.yaml", log / "frames.jsonl"):
            text = file.read_text(encoding="utf-8").replace("- 1.0", "- 1e0") + "\n\n"
            file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    for actual, expected in zip(Recording(log).frames(), FRAMES, strict=True):
        assert (actual.timestamp, actual.scene) == (expected.timestamp, "tournée 1")
        np.testing.assert_array_equal(actual.pose, expected.pose)
        np.testing.assert_array_equal(actual.points, expected.points)
        np.testing.assert_equal(
            [vars(c) for c in actual.cameras.values()], [vars(c) for c in expected.cameras.values()]
        )


def test_single_scans_are_moved_to_the_reference_axes_and_accumulated(log):
    mount = np.array([[0, -1, 0, 1], [1, 0, 0, 0], [0, 0, 1, 2], [0, 0, 0, 1]])
    edit_rig(log, lambda rig: rig.update(lidar={"columns": [*XYZI, "ring"], "extrinsics": mount.tolist()}))
    edit_lines(log, lambda lines: [lines[index].update(sweep=True, images={}) for index in (0, 2)])
    buffer = SweepBuffer(2)
    for frame in FRAMES:
        x, y, z, intensity, _ = frame.points.T
        buffer.add(np.column_stack([1 - y, x, z + 2, intensity]), frame.timestamp, frame.pose)
    _, last = Recording(log).frames(points=PointConfig(sweeps=2))
    np.testing.assert_allclose(last.points, buffer.points(), atol=1e-5)


def test_the_intensity_is_found_by_its_name_and_never_guessed(log):
    edit_rig(log, lambda rig: rig["lidar"].update(columns=["x", "y", "z", "age", "reflectivity"]))
    np.testing.assert_array_equal(next(Recording(log).frames()).points, FRAMES[0].points[:, [0, 1, 2, 4, 3]])
    edit_rig(log, lambda rig: rig["lidar"].update(columns=["x", "y", "z", "ring", "time"]))
    with pytest.raises(DatasetError, match=r"but the model reads .*intensity"):
        Recording(log).frames()


def test_calibration_frames_come_in_pairs_from_all_over(log, tmp_path):
    write_log(tmp_path / "z", FRAMES * 3)
    frames = Selection(Recordings(tmp_path)).spread(7, fusion_config())
    stamps = [frame.timestamp for frame in FRAMES]
    chosen = [(frame.scene[0], stamps.index(frame.timestamp)) for frame in frames]
    assert chosen == [("t", 0), ("t", 1), ("t", 2), ("t", 3), ("z", 0), ("z", 1), ("z", 2)]


def test_a_null_image_is_masked_and_distortion_is_passed_on(log):
    edit_lines(log, lambda lines: lines[0]["images"].update(back=None))
    edit_rig(log, lambda rig: rig["cameras"]["front"].update(distortion=[0.1, 0, 0, 0, 0]))
    cameras = next(Recording(log).frames()).cameras
    assert (cameras["back"], cameras["front"].distortion) == (None, [0.1, 0, 0, 0, 0])


@pytest.mark.parametrize("count", [0, 1, 9])
@pytest.mark.parametrize("kind", ["ascii", "binary", "binary_compressed", "npy", "structured"])
def test_every_kind_of_scan(tmp_path, kind, count):
    scan = np.arange(4.0 * count).reshape(count, 4)
    shuffled, fields = np.column_stack([scan[:, 3], scan[:, 0], scan[:, :3]]), ("intensity", "ring", "x", "y", "z")
    if kind in ("npy", "structured"):
        np.save(file := tmp_path / "a.npy", scan if kind == "npy" else np.rec.fromarrays(shuffled.T, names=fields))
    else:
        pcd = pytest.importorskip("pypcd4")
        types = (np.uint8, np.uint16, np.float32, np.float32, np.float64)
        pcd.PointCloud.from_points(shuffled, fields, types).save(file := tmp_path / "A.PCD", pcd.Encoding(kind))
    np.testing.assert_array_equal(read_scan(file, XYZI), scan.astype(np.float32), strict=True)


def test_a_pcd_in_text_with_windows_line_endings_or_cut_short(tmp_path):
    pytest.importorskip("pypcd4")
    header = "VERSION .7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 2\nHEIGHT 1\nPOINTS 2\nDATA ascii\n"
    (file := tmp_path / "a.pcd").write_text(header + "1e-3 2 3\nnan nan nan\n", newline="\r\n")
    np.testing.assert_allclose(read_scan(file, XYZI[:3]), [[1e-3, 2, 3], [np.nan] * 3])
    with pytest.raises(DatasetError, match="no field intensity, only x, y, z"):
        read_scan(file, XYZI)
    file.write_text(header + "1 2 3\n")
    with pytest.raises(DatasetError, match="it has 1 points, and its header says 2"):
        read_scan(file, XYZI[:3])


def line(**changes):
    return lambda log: edit_lines(log, lambda lines: lines[1].update(changes))


DAMAGE = {
    r"rig.yaml: It cannot be read": lambda log: (log / "rig.yaml").unlink(),
    r"format 2, and this bevperc reads up to 1": lambda log: edit_rig(log, lambda rig: rig.update(format_version=2)),
    r"rig.yaml: It has no camera back": lambda log: edit_rig(log, lambda rig: rig["cameras"].pop("back")),
    r"cameras.back.intrinsics has shape": lambda log: edit_rig(log, lambda r: r["cameras"]["back"]["intrinsics"].pop()),
    r"but the model reads": lambda log: edit_rig(log, lambda rig: rig["lidar"]["columns"].remove("intensity")),
    r"line 2: timestamp is 1.7e\+18": line(timestamp=1.7e18),
    r"line 2: pose is .* rotation": line(pose=np.diag([2, 1, 1, 1]).tolist()),
    r"line 2: point: Extra inputs": line(point="1.bin"),
    r"line 2: It has no `points`": lambda log: edit_lines(log, lambda lines: lines[1].pop("points")),
    r"line 2: `images` has no front": line(images={}),
    r"line 2: rig.yaml has no camera roof": line(images={"roof": "a.png"}),
    r"line 2: an earlier frame has the id 000000": line(id="000000"),
    r"must end in .bin, .npy, .pcd": line(points="1.las"),
    r"line 1: Invalid JSON": lambda log: (log / "frames.jsonl").write_text('{"timestamp": 1'),
    r"as UTF-8": lambda log: (log / "frames.jsonl").write_text("{}", encoding="utf-16"),
    r"has no frames": lambda log: (log / "frames.jsonl").write_text(""),
    r"2.bin: it is not whole float32 rows.* 3 of the first 3": lambda log: [
        f.write_bytes(bytes(24)) for f in log.glob("[0-3].bin")
    ],
    r"2.bin: it is not whole float32 rows": lambda log: np.random.default_rng(0).random((99, 5)).tofile(log / "2.bin"),
    r"more than 8 bits": lambda log: Image.new("I;16", (130, 70)).save(log / "back é 1.png"),
    r"the limit is 8192": lambda log: Image.new("L", (9000, 1)).save(log / "back é 1.png"),
}


@pytest.mark.parametrize(("message", "damage"), DAMAGE.items(), ids=range(len(DAMAGE)))
def test_damage_is_named(log, message, damage):
    damage(log)
    with pytest.raises(DatasetError, match=message):
        list(Recording(log).frames(cameras=["front", "back"]))


def test_logs_are_found_at_any_depth(log, tmp_path):
    write_log(tmp_path / "van 2/monday", FRAMES[:1])
    (tmp_path / "van 2/loop").symlink_to(tmp_path)
    assert Recordings(tmp_path).names() == ["tournée 1", "van 2/monday"]
    assert Recordings(log).names() == ["tournée 1"]
    with pytest.raises(DatasetError, match="not a folder with rig"):
        Recordings(log / "rig.yaml").names()
