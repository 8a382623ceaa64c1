import io
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from bevperc import Camera, Engine
from bevperc.demo import drive
from bevperc.errors import FrameError
from bevperc.sensors.pixels import CPU, pinhole_rgb
from bevperc_plugins import ENCODINGS, convert_pixels, use
from tests.sensors.encoding import encoded

INTRINSICS = np.array([[30.0, 0, 25], [0, 31, 17], [0, 0, 1]])
LENSES = {
    "plumb_bob": {"distortion": [0.3, -0.1, 0.01, -0.02, 0.03]},
    "rational": {"distortion": [-0.3, 0.1, 0.01, 0.02, 0, 0.1, 0.02, 0.01]},
    "fisheye": {"distortion": [0.1, -0.02, 0.003, 0], "fisheye": True},
    "ideal fisheye": {"distortion": [0, 0, 0, 0], "fisheye": True},
}


def noise(shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def rgb_of(camera, device=CPU):
    return torch.as_tensor(pinhole_rgb("camera", camera, INTRINSICS, device)).cpu().numpy()


@pytest.mark.parametrize("name", [name for name in ENCODINGS if name != "rgb8"])
def test_the_kernel_gives_opencvs_bits(name, device):
    image = torch.from_numpy(noise(ENCODINGS[name].shape(18, 50)))
    with use("kernel"):
        converted = convert_pixels(image.to(device), name).cpu()
    assert torch.equal(converted, convert_pixels(image, name))


@pytest.mark.parametrize("name", ENCODINGS)
def test_red_stays_red(name):
    image = np.broadcast_to(np.array([90, 90, 90] if name == "mono8" else [200, 90, 30], np.uint8), (8, 12, 3))
    camera = Camera(encoded(image, name), INTRINSICS, np.eye(4), encoding=name)
    np.testing.assert_allclose(rgb_of(camera), image, atol=2)


@pytest.mark.parametrize("lens", LENSES)
def test_rectifying_gives_opencvs_bits(lens, device):
    camera = Camera(noise((34, 50, 3)), INTRINSICS, np.eye(4), **LENSES[lens])
    coefficients = np.array(camera.distortion, float)
    if camera.fisheye:
        expected = cv2.fisheye.undistortImage(camera.image, INTRINSICS, coefficients, Knew=INTRINSICS)
    else:
        expected = cv2.undistort(camera.image, INTRINSICS, coefficients)
    np.testing.assert_array_equal(rgb_of(camera), expected)
    with use("kernel"):
        np.testing.assert_array_equal(rgb_of(camera, device), expected)


def test_an_engine_gives_the_same_boxes_for_any_format(demo, device):
    frame, _ = next(drive(0, 1))

    def png(image):
        Image.fromarray(image).save(content := io.BytesIO(), "png")
        return content.getvalue()

    def boxes(**change):
        cameras = {
            name: replace(camera, **{key: make(camera.image) for key, make in change.items()})
            for name, camera in frame.cameras.items()
        }
        return engine.stream().run(replace(frame, cameras=cameras)).boxes

    with Engine(demo / "sparse4d-demo", device=device.type) as engine:
        expected = boxes().centers
        np.testing.assert_array_equal(boxes(image=png, encoding=lambda _: "png").centers, expected)
        bgra = boxes(image=lambda image: encoded(image, "bgra8"), encoding=lambda _: "bgra8")
        np.testing.assert_array_equal(bgra.centers, expected)
        for change, complaint in [
            ({"encoding": lambda _: "nv12"}, r"expected nv12 uint8\[432, 640\]"),
            ({"encoding": lambda _: "mono16"}, "expected rgb8, bgr8"),
            ({"encoding": lambda _: "jpeg"}, "not a JPEG"),
            ({"fisheye": lambda _: True}, "a fisheye's k1"),
        ]:
            with pytest.raises(FrameError, match=complaint):
                boxes(**change)
