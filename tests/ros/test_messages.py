"""Clouds and images as drivers publish them."""

import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from bevperc import Assembler, Camera
from bevperc.config import PointConfig
from bevperc.demo import bag
from bevperc.errors import DamagedFileError, DatasetError
from bevperc.ros import messages
from bevperc.ros.clouds import DATATYPES, read_cloud
from bevperc.ros.images import Lens, read_camera
from bevperc.ros.messages import message_class
from bevperc.sensors.needs import Needs
from bevperc.sensors.pixels import as_pinhole
from bevperc_plugins import ENCODINGS
from tests.sensors.encoding import encoded

HEADER = messages.make_header(0, "sensor")
POINTS = np.random.default_rng(0).integers(1, 200, (6, 4)).astype(np.float32)
ORANGE = np.broadcast_to(np.array([200, 90, 30], np.uint8), (16, 24, 3))
K = np.array([[20.0, 0, 12], [0, 20, 8], [0, 0, 1]])
INFO = bag.camera_info(HEADER, Camera(ORANGE, K, np.eye(4)))
# Each driver's bytes to a point, and its fields after x, y and z.
DRIVERS = {
    "ouster": (48, {"intensity": ("f4", 16), "t": ("u4", 20), "reflectivity": ("u2", 24), "ring": ("u1", 26)}),
    "velodyne": (22, {"intensity": ("f4", 12), "ring": ("u2", 16), "time": ("f4", 18)}),
    "livox": (26, {"intensity": ("f4", 12), "tag": ("u1", 16), "timestamp": ("f8", 18)}),
    "autoware": (16, {"intensity": ("u1", 12), "return_type": ("u1", 13), "channel": ("u2", 14)}),
}


def cloud_of(driver, order="<", padding=0):
    step, further = DRIVERS[driver]
    fields = {"x": ("f4", 0), "y": ("f4", 4), "z": ("f4", 8)} | further
    formats, offsets = [order + kind for kind, _ in fields.values()], [offset for _, offset in fields.values()]
    table = np.ones(6, {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": step})
    for name, column in zip(fields, POINTS.T, strict=False):
        table[name] = column
    rows = np.pad(table.view(np.uint8).reshape(2, -1), ((0, 0), (0, padding)))
    codes, field = {kind: code for code, kind in DATATYPES.items()}, message_class("sensor_msgs/PointField")
    listed = [field(name, offset, codes[kind], 1) for name, (kind, offset) in reversed(fields.items())]
    return message_class(messages.CLOUD)(HEADER, 2, 3, listed, order == ">", step, rows.shape[1], rows.ravel(), True)


def rgb_of(message, info=INFO):
    assembler = Assembler(Needs(["camera"]), [])
    message = messages.decode(messages.encode(message), message.__msgtype__)
    assembler.add_image("camera", 0, read_camera(message, Lens.of_info(info, rectified=False), np.eye(4)))
    return as_pinhole(next(assembler.finish())).cameras["camera"].image


def compressed(pixels, text, kind="jpeg"):
    Image.fromarray(pixels).save(content := io.BytesIO(), kind, quality=100)
    return message_class(messages.COMPRESSED_IMAGE)(HEADER, text, np.frombuffer(content.getvalue(), np.uint8))


@pytest.mark.parametrize(("order", "padding"), [("<", 0), (">", 5)])
@pytest.mark.parametrize("driver", DRIVERS)
def test_each_drivers_layout(driver, order, padding):
    np.testing.assert_array_equal(read_cloud(cloud_of(driver, order, padding), None, PointConfig()), POINTS)


def test_further_columns_must_be_named():
    cloud, with_ring = cloud_of("velodyne"), PointConfig(columns=("x", "y", "z", "intensity", 4))
    with pytest.raises(DatasetError, match="give this LiDAR's `fields`"):
        read_cloud(cloud, None, with_ring)
    assert (read_cloud(cloud, ("x", "y", "z", "intensity", "ring"), with_ring)[:, 4] == 1).all()
    with pytest.raises(DamagedFileError):
        read_cloud(replace(cloud, data=cloud.data[:-30]), None, PointConfig())
    assert read_cloud(replace(cloud, width=0, fields=[]), None, PointConfig()).shape == (0, 4)


@pytest.mark.parametrize("name", [name for name in ENCODINGS if name != "mono8"])
def test_padded_rows_of_each_encoding(name):
    pixels = encoded(ORANGE, name)
    rows = np.pad(pixels.reshape(len(pixels), -1), ((0, 0), (0, 8)))
    message = message_class(messages.IMAGE)(HEADER, 16, 24, name, 0, rows.shape[1], rows.ravel())
    np.testing.assert_allclose(rgb_of(message), ORANGE, atol=2)


@pytest.mark.parametrize(
    ("pixels", "text", "kind"),
    [
        (ORANGE, "jpg", "jpeg"),
        (ORANGE, "bgr8; jpeg compressed bgr8", "jpeg"),
        (ORANGE, "rgb8; png compressed bgr8", "png"),
        (ORANGE[..., ::-1], "rgb8; jpeg compressed rgb8", "jpeg"),
        (encoded(ORANGE, "bayer_grbg8"), "bayer_grbg8; png compressed ", "png"),
    ],
)
def test_compressed_images_keep_their_colours(pixels, text, kind):
    np.testing.assert_allclose(rgb_of(compressed(pixels, text, kind)), ORANGE, atol=2)


@pytest.mark.parametrize(
    ("message", "info", "complaint"),
    [
        (replace(bag.image(HEADER, ORANGE), encoding="16UC1"), INFO, "are 16UC1"),
        (replace(bag.image(HEADER, ORANGE), data=np.zeros(9, np.uint8)), INFO, "only 9 bytes"),
        (compressed(ORANGE, "h264"), INFO, "video"),
        (compressed(ORANGE, "16UC1; compressedDepth"), INFO, "8 bits"),
        (compressed(ORANGE[:8], "jpeg"), INFO, "are 24x8, but it was calibrated at 24x16"),
        (bag.image(HEADER, ORANGE), replace(INFO, k=np.zeros(9)), "CameraInfo is empty"),
        (bag.image(HEADER, ORANGE), replace(INFO, distortion_model="kannala"), "'kannala' is none of"),
    ],
)
def test_what_cannot_be_used_is_named(message, info, complaint):
    with pytest.raises(DatasetError, match=complaint):
        rgb_of(message, info)


def test_raw_images_go_with_k_and_rectified_ones_with_p():
    turn = np.array([[0.8, 0, 0.6], [0, 1, 0], [-0.6, 0, 0.8]])
    info = replace(INFO, d=np.array([0.1, 0.2, 0, 0]), p=(2 * K @ np.eye(3, 4)).ravel(), r=turn.ravel())
    raw, rectified = (Lens.of_info(info, rectified=each) for each in (False, True))
    assert (raw.intrinsics[0, 0], raw.distortion.tolist(), raw.fisheye) == (20, [0.1, 0.2, 0, 0, 0], False)
    assert (rectified.intrinsics[0, 0], rectified.distortion) == (40, None)
    np.testing.assert_array_equal(rectified.to_optical[:3, :3], turn.T)
    fisheye = Lens.of_info(
        replace(info, distortion_model="equidistant", d=np.array([1.0, 2, 3, 4, 0])), rectified=False
    )
    assert (fisheye.distortion.tolist(), fisheye.fisheye) == ([1, 2, 3, 4], True)


def test_binning_and_a_region_of_interest():
    roi = replace(INFO.roi, x_offset=4, y_offset=2, width=16, height=12)
    lens = Lens.of_info(replace(INFO, roi=roi, binning_x=2, binning_y=2), rectified=False)
    assert (lens.intrinsics.tolist(), lens.size) == ([[10, 0, 4], [0, 10, 3], [0, 0, 1]], (6, 8))
