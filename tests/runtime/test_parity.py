"""Whole drives, on the GPU if there is one, against the reference operators in PyTorch on the CPU."""

import importlib.util

import numpy as np
import onnxruntime
import pytest
import torch

from bevperc import Engine
from bevperc.backends import select_backend
from bevperc.errors import BackendError
from bevperc_plugins import use
from tests.helpers import assert_close, assert_identical, assert_one_renaming, frames_for, match, needs_gpu


@pytest.fixture(params=["onnxruntime", "torch", "tensorrt", "tensorrt --no-plugins", "tensorrt-rtx"])
def backend(request, device):
    name, *flags = request.param.split()
    if name == "onnxruntime" and "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        return select_backend(name, "cpu")
    try:
        return select_backend(name, device.type, plugins=not flags)
    except BackendError as error:
        pytest.skip(str(error))


def test_thirty_frames_with_ego_motion_uneven_steps_and_a_reset(sparse4d_bundle, backend):
    renamed = set()
    with Engine(sparse4d_bundle, backend) as engine, Engine(sparse4d_bundle, "torch", device="cpu") as reference:
        assert engine.uses_cuda_graph == (engine.device.type == "cuda" and engine.backend != "onnxruntime")
        for index, frame in enumerate(frames_for(sparse4d_bundle, 30, seed=7)):
            if index == 17:
                engine.reset()
                reference.reset()
            with use("reference"):
                expected = reference.run(frame)
            renamed |= match(expected.boxes, engine.run(frame).boxes)
    assert_one_renaming(renamed)


def test_bevfusion_on_frames_that_export_never_saw(bevfusion_bundle, backend):
    with Engine(bevfusion_bundle, backend) as engine, Engine(bevfusion_bundle, "torch", device="cpu") as reference:
        for frame in frames_for(bevfusion_bundle, 5, seed=7):
            with use("reference"):
                expected = reference.run(frame)
            assert_close(expected, engine.run(frame))


def test_one_bevfusion_frame_gives_the_same_bits_twenty_times(fusion_bundle, backend):
    (frame,) = frames_for(fusion_bundle, 1)
    # Overfull voxels, too many voxels, and points that collide in the depth images.
    frame.points = np.random.default_rng(0).normal([0, 5, 0, 50, 0], [0.3, 0.3, 0.3, 20, 0.1], (1900, 5))
    with Engine(fusion_bundle, backend) as engine:
        first, *others = (engine.run(frame) for _ in range(20))
    assert first.warnings
    for other in others:
        assert_identical(first.boxes, other.boxes)
        assert_identical(first.map, other.map)


def test_same_bits_every_time(v3_bundle, backend, frames):
    with Engine(v3_bundle, backend) as engine:
        first, second = ([stream.run(frame) for frame in frames] for stream in (engine.stream(), engine.stream()))
    for a, b in zip(first, second, strict=True):
        assert_identical(a.boxes, b.boxes)


@needs_gpu
def test_a_frame_is_an_upload_for_each_camera_one_replay_and_one_download(v3_bundle, device, frames):
    with Engine(v3_bundle, "torch") as engine:
        engine.run(frames[0])
        with torch.profiler.profile() as profile:
            engine.run(frames[1])
    names = [event.name for event in profile.events()]
    counts = [sum(part in name for name in names) for part in ("HtoD", "cudaGraphLaunch", "DtoH", "LaunchKernel")]
    assert counts == [len(engine.cameras) + 1, 1, 1, 0]


@needs_gpu
def test_images_already_on_the_gpu(v3_bundle, device, frames):
    with Engine(v3_bundle, "torch") as engine:
        expected = engine.stream().run(frames[0])
        converters = [lambda image: torch.from_numpy(image).to(device)]
        if importlib.util.find_spec("cupy"):
            converters.append(importlib.import_module("cupy").asarray)
        for camera, convert in zip(frames[0].cameras.values(), converters, strict=False):
            camera.image = convert(camera.image)
        assert_identical(expected.boxes, engine.run(frames[0]).boxes)
