"""What small models compute must not change.

The stored outputs were recorded from this code, at commits that passed the conformance cases: the first six at 022248f,
and each later one at the commit that added it. They are not the original programs' outputs.
"""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import fields

import numpy as np
import pytest
import torch

from bevperc import Boxes, Engine
from bevperc.backends import select_backend
from bevperc.backends.tensor_rt import TensorRT
from bevperc.bundle import Bundle
from bevperc.export import export
from bevperc.models import create_model
from bevperc.runtime.executor import load_steps
from bevperc.runtime.transfer import Transfer
from bevperc.verification.stages import verify
from bevperc_plugins import use
from tests.doubles.tensorrt import make_double
from tests.helpers import ROOT, assert_one_renaming, drive_modules, match, run_modules
from tests.stored.cases import CASES, FRAMES, drive, stored_file, weights_for

RELEASE = "022248f"
NEWER = {"reference": True, "trained_cameras": True, "lidar": {"type"}}  # Settings that it does not know.


def assert_as_stored(name, results):
    stored, renamed = np.load(stored_file(name)), set()
    for index, result in zip(range(FRAMES), results, strict=True):
        expected = Boxes(**{field.name: stored.get(f"{index}/{field.name}") for field in fields(Boxes)})
        renamed |= match(expected, result.boxes, tolerance=2e-4)
        if CASES[name].map_grid:
            np.testing.assert_allclose(result.map.probabilities, stored[f"{index}/map"], atol=2e-5)
    assert_one_renaming(renamed)


@pytest.mark.parametrize(("name", "config"), CASES.items(), ids=CASES)
def test_a_drive_gives_the_stored_outputs(name, config):
    assert_as_stored(name, drive_modules(config, drive(config), weights_for(config)))


@pytest.mark.long
@pytest.mark.parametrize("name", list(CASES)[6:])
def test_the_newer_kinds_run_on_every_backend_and_precision(name, tmp_path):
    config, frames = CASES[name], list(drive(CASES[name]))
    torch.save(weights_for(config), weights := tmp_path / "weights.pth")
    exact, half = (export(config, tmp_path / kind, checkpoint=weights, precision=kind) for kind in ("fp32", "fp16"))
    trt = make_double(pytest.importorskip("tensorrt_lean"), pytest.importorskip("tensorrt_rtx"))
    for backend in ("onnxruntime", "torch", TensorRT("tensorrt", trt, torch.device("cpu"), plugins=False)):
        assert_as_stored(name, Engine(exact, backend, device="cpu").run_all(frames))
    bundle, rounding = Bundle(half), select_backend("torch", "cpu")
    assert not verify(bundle, rounding, load_steps(create_model(config), bundle, rounding), frames).divergence()
    assert select_backend("tensorrt-rtx", "cpu", only_to_build=True).build(bundle)


@pytest.mark.parametrize("name", list(CASES)[6:])
def test_the_kernels_prepare_what_the_references_do(name, device):
    model = create_model(CASES[name])
    (inputs := Transfer(model.inputs, device)).upload(model.feed(next(drive(CASES[name])), None))
    made = {}
    for implementation in ("kernel", "reference"):
        with use(implementation):
            made[implementation] = model.preparations()["prepare_lidar"].to(device).run(inputs.on_device.tensors)
    torch.testing.assert_close(made["kernel"], made["reference"])


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Runs the released `bevperc` command, from the repository's history."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"This checkout lacks commit {RELEASE}")
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    (folder / "bevperc_presets").symlink_to("export")
    environment = os.environ | {"PYTHONPATH": str(folder / "plugins")}
    return lambda *arguments: subprocess.run(
        [sys.executable, "-m", "bevperc", *arguments], cwd=folder, env=environment, check=True
    )


@pytest.mark.long
@pytest.mark.parametrize("name", list(CASES)[:4])
def test_a_bundle_that_the_release_exported_still_runs(name, released, tmp_path):
    config, bundle = CASES[name], tmp_path / "bundle"
    torch.save(weights_for(config), tmp_path / "weights.pth")
    (tmp_path / "config.yaml").write_text(json.dumps(config.model_dump(mode="json", exclude_unset=True, exclude=NEWER)))
    released("export", "--config", tmp_path / "config.yaml", "--checkpoint", tmp_path / "weights.pth", "--out", bundle)
    for backend in ("onnxruntime", "torch"):
        with Engine(bundle, backend, device="cpu") as engine:
            assert_as_stored(name, engine.run_all(drive(config)))
            frame = next(drive(config))
            frame.cameras[config.cameras[0]] = None  # The release's graphs have to be upgraded for this.
            match(run_modules(config, frame, weights_for(config)).boxes, engine.stream().run(frame).boxes)


@pytest.mark.long
def test_the_releases_recordings_and_results_still_open(released, bevperc, tmp_path):
    released("demo", "--out", tmp_path / "demo", "--frames", "6")
    for model in ("bevfusion-demo", "sparse4d-demo"):
        assert "mAP" in bevperc("eval", f"demo/results/{model}", "--recording", "demo/drive")
        shutil.copytree(tmp_path / "demo/results" / model, tmp_path / model)
        bevperc("run", f"demo/{model}", "--recording", "demo/drive", "--out", model, "--device", "cpu")
        assert "Passed" in bevperc("eval", model, "--against", f"{model}/earlier", "--tolerance", 0.001)
