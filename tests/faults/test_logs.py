"""Logs and files as people really have them."""

import os
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bevperc.datasets import Recording
from bevperc.demo import drive
from bevperc.errors import DamagedFileError, DatasetError
from bevperc.models.generated import generated_frames
from bevperc.sensors.compressed import decode_image
from bevperc.sources.scan_files import read_scan
from tests.helpers import fusion_config
from tests.sources.logs import edit_lines, edit_rig, write_lines, write_log

FILES = Path(__file__).with_name("files")
XYZI = ("x", "y", "z", "intensity")


@pytest.fixture
def log(tmp_path):
    return write_log(tmp_path / "log", list(generated_frames(fusion_config(), 5)))


def warnings_of(log):
    return [[(each.kind, each.sensor) for each in frame.warnings] for frame in Recording(log).frames()]


def test_five_columns_declared_as_four_are_refused():
    with pytest.raises(DatasetError, match="rows of 5"):
        read_scan(FILES / "five-columns.bin", XYZI)
    assert read_scan(FILES / "five-columns.bin", (*XYZI, "ring")).shape == (400, 5)


@pytest.mark.parametrize(("real", "stated"), [(4, 5), (4, 3), (6, 4), (6, 5), (5, 6)])
def test_other_wrong_column_counts_are_refused_and_right_ones_are_not(tmp_path, real, stated):
    points = next(drive(0, 1))[0].points[:6000]
    np.column_stack([points[:, :4], np.arange(6000) % 24, np.linspace(0, 0.1, 6000)])[:, :real].astype("f4").tofile(
        file := tmp_path / "a.bin"
    )
    assert len(read_scan(file, "abcdef"[:real])) == 6000
    with pytest.raises(DatasetError, match=f"rows of {real}"):
        read_scan(file, "abcdef"[:stated])


@pytest.mark.parametrize("name", ["count-zero", "old", "tabs", "trailing"])
def test_pcd_files_as_they_are_written(name):
    assert read_scan(FILES / f"{name}.pcd", XYZI).tolist() == [[1, 2, 3, 10], [4, 5, -1, 20]]


def deep_png(pixels):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    header = struct.pack(">IIBBBBB", *pixels.shape[1::-1], 16, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


@pytest.mark.parametrize("suffix", ["png", "tiff"])
def test_twelve_bits_in_a_sixteen_bit_colour_image_are_refused(tmp_path, suffix):
    pixels, file = np.random.default_rng(0).integers(0, 4096, (8, 9, 3), np.uint16), tmp_path / f"a.{suffix}"
    if suffix == "png":
        file.write_bytes(deep_png(pixels))
    else:
        pytest.importorskip("cv2").imwrite(str(file), pixels)
    with pytest.raises(DatasetError, match="more than 8 bits") as raised:
        decode_image(file)
    assert not isinstance(raised.value, DamagedFileError)  # That would only mask the camera.


def test_whole_second_timestamps_are_refused(log):
    edit_lines(log, lambda lines: [line.update(timestamp=1_700_000_000 + n // 4) for n, line in enumerate(lines)])
    with pytest.raises(DatasetError, match="line 2: Its timestamp repeats while its pose moves"):
        Recording(log).frames()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_map_coordinates_in_float32_are_refused(log, dtype):
    def move(lines):
        for index, line in enumerate(lines):
            pose = np.eye(4)
            pose[:2, 3] = 512_345.678 + 1.37 * index, 5_401_234.567 + 0.61 * index
            line["pose"] = pose.astype(dtype).tolist()

    edit_lines(log, move)
    if dtype is np.float64:
        assert len(warnings_of(log)) == 5
    else:
        with pytest.raises(DatasetError, match="rounded to float32"):
            Recording(log).frames()


@pytest.mark.parametrize("columns", [(*XYZI, "age"), (*XYZI, "time")])
def test_one_bad_file_costs_one_sensor_one_frame(log, columns):
    edit_rig(log, lambda rig: rig["lidar"].update(columns=list(columns)))
    (log / "back é 1.png").write_bytes((log / "back é 1.png").read_bytes()[:200])
    (log / "front é 4.png").unlink()
    (log / "2.bin").write_bytes(bytes(7))
    edit_lines(log, lambda lines: lines[3].update(points=None))
    frames = list(Recording(log).frames())
    assert [frame.cameras["back"] is None for frame in frames] == [False, True, False, False, False]
    assert [len(frame.points) > 0 for frame in frames] == [True, True, False, False, True]
    assert [[sensor for _, sensor in own] for own in warnings_of(log)][:4] == [[], ["back"], ["lidar"], []]


def test_a_log_whose_last_line_breaks_off_gives_its_whole_frames(log):
    os.truncate(log / "frames.jsonl", (log / "frames.jsonl").stat().st_size - 30)
    assert warnings_of(log) == [[], [], [], [("unreadable_file", None)]]


BOX = {"class": "car", "center": [0, 0, 0], "size": [1, 1, 1], "yaw": 0}


def test_keys_of_the_users_own_are_passed_over(log):
    own = {"speed": 3, "timestamp_ns": 1, "idx": 1, "labels": [BOX | {"occluded": True, "num_points": 7}]}
    edit_lines(log, lambda lines: lines[0].update(own))
    edit_rig(log, lambda rig: rig.update(vehicle="van 2"))
    assert len(warnings_of(log)) == 5


@pytest.mark.parametrize(
    ("own", "meant"),
    [({"lables": []}, "labels"), ({"Sweep": True}, "sweep"), ({"labels": [BOX | {"velocty": [0, 0]}]}, "velocity")],
)
def test_a_near_miss_of_our_own_keys_is_refused(log, own, meant):
    edit_lines(log, lambda lines: lines[0].update(own))
    with pytest.raises(DatasetError, match=f"too like `{meant}`"):
        Recording(log).frames()


def test_ros_calibration_as_a_camera_of_the_rig(log):
    shutil.copyfile(FILES / "camera-info-rig.yaml", log / "rig.yaml")
    write_lines(log, [{"timestamp": 0, "pose": np.eye(4).tolist(), "images": {"front": "a.png"}}])
    Image.new("RGB", (64, 48)).save(log / "a.png")
    camera = next(Recording(log).frames()).cameras["front"]
    assert (camera.intrinsics.tolist(), camera.distortion) == (
        [[50, 0, 32], [0, 50, 24], [0, 0, 1]],
        [-0.1, 0, 0, 0, 0],
    )
    Image.new("RGB", (70, 48)).save(log / "a.png")
    with pytest.raises(DatasetError, match="calibrated at 64x48"):
        next(Recording(log).frames())
