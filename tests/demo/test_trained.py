"""The shipped models, through `bevperc demo` and then at each precision, on a drive that they never saw."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from PIL import Image

from bevperc import Engine
from bevperc.backends.tensor_rt import TensorRT
from bevperc.demo import CLASSES, drive
from bevperc.evaluation.agreement import Agreement, ResultAgreement, Tolerance, lowest_share
from bevperc.evaluation.scores import AveragePrecision, MapIou
from bevperc.export import export
from bevperc.models.loading import load_config
from tests.doubles.tensorrt import make_double
from tests.helpers import ROOT

PRESETS = ("bevfusion-demo", "sparse4d-demo")
each_model = pytest.mark.parametrize("preset", PRESETS)


@cache
def drives(seeds=(11, 12, 13, 14), frames=15):
    return [pair for seed in seeds for pair in drive(seed, frames)]


@pytest.fixture(scope="module")
def int8_bundle(demo):
    """On a CPU, `torch` runs it in rounded fp16."""
    frames = [frame for frame, _ in drives((1, 2, 3, 4), 6)]
    return cache(lambda preset: export(preset, demo / f"{preset}-int8", precision="int8", calibration=frames))


def painted(frame, image):
    return replace(frame, cameras={name: replace(c, image=image(c.image.shape)) for name, c in frame.cameras.items()})


@cache
def scores(bundle, backend="onnxruntime", blank=False):
    precision, overlap, tracks = AveragePrecision(CLASSES), MapIou([0.5]), Agreement(CLASSES, Tolerance(0.1, 0.3, 0))
    with Engine(bundle, backend, device="cpu") as engine:
        for frame, truth in drives():
            result = engine.run(painted(frame, lambda shape: np.zeros(shape, np.uint8)) if blank else frame)
            precision.add(result.boxes, truth.boxes)
            tracks.add(frame.scene, result.boxes[result.boxes.scores > 0.3], truth.boxes, None)
            if result.map:
                overlap.add(result.map, truth.map)
    ious = {name: row["IoU"] for name, row in overlap.figures()["classes"].items()}
    return {"AP": precision.figures()["mAP"], "ids": tracks.figures().get("id agreement")} | ious


@each_model
def test_the_demo_leaves_an_animation_and_its_weights_are_small(demo, preset):
    assert Image.open(demo / "results" / preset / "scenes/drive/pictures/animation.webp").n_frames == 8
    assert (ROOT / "export" / load_config(preset).checkpoint).stat().st_size <= 4_000_000


def test_bevfusion_detects_and_maps_and_needs_its_cameras_for_the_markings(demo):
    seeing, blind = scores(demo / "bevfusion-demo"), scores(demo / "bevfusion-demo", blank=True)
    assert min(seeing["AP"], seeing["drivable_area"]) >= 0.8
    assert blind["markings"] < seeing["markings"] / 4


def test_sparse4d_detects_and_tracks_and_needs_its_cameras(demo):
    seeing = scores(demo / "sparse4d-demo")
    assert seeing["AP"] >= 0.5
    assert seeing["ids"] >= 0.8
    assert scores(demo / "sparse4d-demo", blank=True)["AP"] < 0.05


@each_model
@pytest.mark.parametrize(
    ("backend", "precision", "cost"),
    [("torch", "fp16", 0.005), ("onnxruntime", "int8", 0.01)],
)
@pytest.mark.long
def test_what_a_lower_precision_costs(demo, int8_bundle, preset, backend, precision, cost):
    assert Engine(int8_bundle(preset), backend, device="cpu").precision == precision
    assert scores(int8_bundle(preset), backend)["AP"] >= scores(demo / preset)["AP"] - cost


@each_model
@pytest.mark.long
def test_int8_agrees_with_fp32_on_drives_that_it_never_saw(demo, int8_bundle, preset):
    agreement = ResultAgreement(CLASSES, Tolerance())
    with Engine(int8_bundle(preset), device="cpu") as int8, Engine(demo / preset, device="cpu") as fp32:
        for frame, _ in drives():
            agreement.add(frame.scene, int8.run(frame), fp32.run(frame))
    assert lowest_share(agreement.figures()) >= Tolerance().pass_mark


@each_model
def test_fp16_stays_finite_on_black_white_and_noise(int8_bundle, preset):
    random, frame = np.random.default_rng(0), drives()[0][0]
    with Engine(int8_bundle(preset), "torch", device="cpu") as engine:
        for low, high in ((0, 1), (255, 256), (0, 256)):
            result = engine.run(painted(frame, lambda shape, ends=(low, high): random.integers(*ends, shape, np.uint8)))
            assert np.isfinite(result.boxes.centers).all()


@each_model
def test_int8_passes_verify_and_tensorrt_rtx_builds_it(bevperc, demo, int8_bundle, preset):
    printed = bevperc("verify", int8_bundle(preset), "--limit", 2, "--device", "cpu")
    assert "in int8" in printed
    assert "of fp16's limit" in printed
    pytest.importorskip("tensorrt_rtx")
    assert "tensorrt-rtx engines" in bevperc(
        "build", int8_bundle(preset), "--backend", "tensorrt-rtx", "--device", "cpu"
    )


@each_model
def test_int8_engines_pass_their_first_check_on_the_tensorrt_double(int8_bundle, preset):
    trt = make_double(pytest.importorskip("tensorrt_lean"), pytest.importorskip("tensorrt_rtx"))
    backend = TensorRT("tensorrt", trt, torch.device("cpu"), plugins=False)
    assert Engine(int8_bundle(preset), backend).precision == "int8"
    assert backend.approval_file().exists()


def test_the_demo_never_replaces_a_users_folder(bevperc, tmp_path):
    (tmp_path / "demo/drive").mkdir(parents=True)
    assert "left alone" in bevperc("demo", "--frames", 1, "--device", "cpu", status=2)
