"""Other cameras than nuScenes': how many, of what sizes, masked, and with lens distortion."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from bevperc import Camera, Engine
from bevperc.models.generated import LOOKING_ALONG_Y, generated_frames
from bevperc.models.layers.images import ResizeImages
from bevperc.runtime.transfer import Transfer
from bevperc.sensors.checker import FrameChecker
from bevperc_plugins import use
from tests.helpers import (
    TINY_FUSION,
    TINY_V2,
    assert_identical,
    frames_for,
    fusion_config,
    match,
    run_modules,
    sparse4d_config,
)

MODELS = {"sparse4d": lambda **changes: sparse4d_config(TINY_V2, **changes), "bevfusion": fusion_config}
each_model = pytest.mark.parametrize("configure", MODELS.values(), ids=MODELS)


@each_model
@pytest.mark.parametrize("count", [1, 4, 7])
def test_any_number_of_cameras_in_any_order(configure, count):
    names = [f"camera {index}" for index in range(count)]
    (frame,) = generated_frames(configure(cameras=names), 1)
    boxes = run_modules(configure(cameras=names), frame).boxes
    match(boxes, run_modules(configure(cameras=names[::-1]), frame).boxes)
    frame.cameras[names[0]].image = frame.cameras[names[0]].image[..., ::-1]
    assert not np.array_equal(boxes.scores, run_modules(configure(cameras=names), frame).boxes.scores)  # BGR.


@each_model
def test_a_masked_camera_is_as_if_the_rig_had_none_there(configure):
    (frame,) = generated_frames(configure(cameras=["a", "b", "c"]), 1)
    masked = run_modules(configure(cameras=["a", "b", "c"]), replace(frame, cameras=frame.cameras | {"a": None}))
    del frame.cameras["a"]
    match(run_modules(configure(cameras=["b", "c"]), frame).boxes, masked.boxes, tolerance=2e-5)


def test_masking_is_reported_and_owes_nothing_to_earlier_images(bundle):
    first, second = frames_for(bundle, 2)
    blind = replace(second, cameras=dict.fromkeys(second.cameras))
    with Engine(bundle, device="cpu") as engine:
        fresh = engine.stream().run(blind)
        engine.run(first)
        assert_identical(fresh.boxes, engine.stream().run(blind).boxes)
    assert fresh.warnings == tuple(f"The camera {name} is None, so it was masked." for name in blind.cameras)


def test_extreme_images_and_points_on_the_camera_plane_stay_finite(bundle):
    (frame,) = frames_for(bundle, 1)
    if frame.points is not None:  # At each camera's centre, beside it, and just behind it.
        nearby = np.array([[0, 0, 0, 1], [1, 0, 0, 1], [0, 0, -1e-6, 1]])
        frame.points[:3, :3] = nearby @ next(iter(frame.cameras.values())).extrinsics[:3].T
    with Engine(bundle, device="cpu") as engine:
        for low, high in ((0, 1), (255, 256), (0, 256)):
            for camera in frame.cameras.values():
                camera.image = np.random.default_rng(0).integers(low, high, camera.image.shape, np.uint8)
            assert np.isfinite(engine.run(frame).boxes.centers).all()


def test_cameras_that_see_nothing_of_the_grid_give_a_defined_result():
    (frame,) = generated_frames(fusion_config(), 1)
    for camera in frame.cameras.values():
        camera.extrinsics[0, 3] = 500
    blind = run_modules(fusion_config(), replace(frame, cameras=dict.fromkeys(frame.cameras)))
    assert_identical(run_modules(fusion_config(skip_checks=["camera_distance"]), frame).map, blind.map)


sizes = st.tuples(st.integers(60, 90), st.integers(110, 150))


@pytest.mark.parametrize("way", ["cpu", "reference"])
@given(front=sizes, back=sizes)
def test_mixed_sizes_are_padded_to_the_largest_and_then_scaled(way, front, back):
    images = {"source_size": front, "per_camera": {"back": {"source_size": back}}, "pad_to_largest": True}
    config = fusion_config(images=TINY_FUSION["images"] | images)
    (frame,), stage = generated_frames(config, 1), ResizeImages(config)
    inputs = Transfer(stage.input_specs, torch.device("cpu"))
    inputs.upload(stage.feed(frame.cameras))
    with use(way):
        actual = stage.run(inputs.on_device.tensors)["images"]
    height, width = np.maximum(front, back).tolist()
    for camera, resized in zip(frame.cameras.values(), actual, strict=True):
        scaled = Image.fromarray(camera.image).crop((0, 0, width, height)).resize((int(width * 0.6), int(height * 0.6)))
        left = max(scaled.width - 72, 0) // 2
        np.testing.assert_array_equal(resized, scaled.crop((left, scaled.height - 40, left + 72, scaled.height)))


@given(x=st.floats(-0.5, 0.5), y=st.floats(-0.25, 0.25), k1=st.floats(-0.3, 0.2), p1=st.floats(-0.01, 0.01))
def test_a_distorted_point_is_moved_to_where_a_pinhole_sees_it(x, y, k1, p1):
    pytest.importorskip("cv2")
    r2 = x * x + y * y
    seen = x * (1 + k1 * r2) + 2 * p1 * x * y, y * (1 + k1 * r2) + p1 * (r2 + 2 * y * y)
    rows, columns = np.indices((180, 320))
    spot = 255 * np.exp(-((columns - 160 - 250 * seen[0]) ** 2 + (rows - 90 - 250 * seen[1]) ** 2) / 8)
    image = np.repeat(spot.astype(np.uint8)[..., None], 3, axis=2)
    config = sparse4d_config(cameras=["wide"])
    (frame,) = generated_frames(config, 1)
    frame.cameras["wide"] = Camera(image, [[250, 0, 160], [0, 250, 90], [0, 0, 1]], LOOKING_ALONG_Y, [k1, 0, p1, 0, 0])
    brightness = FrameChecker(config).check(frame).cameras["wide"].image[..., 0]
    centroid = [np.average(axis, weights=brightness) for axis in (columns, rows)]
    np.testing.assert_allclose(centroid, [160 + 250 * x, 90 + 250 * y], atol=0.2)
