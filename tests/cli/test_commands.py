import json
import subprocess
import sys

import numpy as np
import pytest
import torch
import yaml

from bevperc import Engine
from bevperc.bundle import Bundle
from bevperc.verification import comparison
from tests.helpers import TINY_V2, frames_for, sparse4d_config
from tests.sources.dataroot import write_dataroot


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "bevperc", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "export" in done.stdout
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "onnx", "pydantic"}


@pytest.mark.long
def test_export_for_another_rig(bevperc, v2_bundle, tmp_path):
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(sparse4d_config(TINY_V2).model_dump(mode="json")))
    torch.save(Bundle(v2_bundle).weights(), tmp_path / "last.pth")
    assert "untrained" not in bevperc(
        "export", "--config", "mine.yaml", "--checkpoint", "last.pth", "--cameras", "été", "--image-size", "140x80"
    )
    with Engine("engines/mine", device="cpu") as engine:
        assert engine.cameras == ("été",)
        assert engine.views["été"].source_size == (80, 140)
        assert len(engine.run(frames_for("engines/mine", 1)[0]).boxes) == 9


def test_run_writes_each_scene_as_if_it_were_alone(bevperc, v3_bundle, dataroot, tmp_path):
    common = "run", v3_bundle, "--nuscenes", dataroot, "--device", "cpu"
    assert "4 frames of 2 scenes" in bevperc(*common, "--out", "all")
    bevperc(*common, "--out", "one", "--scene", "scene-0916", "--limit", 1)
    for task in ("detection", "tracking"):
        whole, alone = (json.loads((tmp_path / out / f"{task}.json").read_text())["results"] for out in ("all", "one"))
        assert (len(whole), list(alone)) == (4, ["sample-2"])
        assert whole["sample-2"] == alone["sample-2"] != []


def test_run_writes_boxes_and_maps(bevperc, fusion_bundle, tmp_path):
    pytest.importorskip("nuscenes")
    frames = frames_for(fusion_bundle, 2)
    frames[1].points[0, 0] = np.nan
    root = write_dataroot(tmp_path / "data", {"scene-0103": frames})
    printed = bevperc("run", fusion_bundle, "--nuscenes", root, "--out", "out", "--device", "cpu")
    assert "sample-1: 1 points with NaN" in printed
    assert sorted(path.name for path in (tmp_path / "out/maps").iterdir()) == ["sample-0.npz", "sample-1.npz"]
    assert not (tmp_path / "out/tracking.json").exists()
    assert json.loads((tmp_path / "out/detection.json").read_text())["meta"]["use_lidar"]
    saved = np.load(tmp_path / "out/maps/sample-1.npz")
    assert (saved["probabilities"].shape, saved["classes"].tolist()) == ((2, 32, 20), ["road", "divider"])


def test_the_devkit_loads_the_submission(bevperc, v3_bundle, dataroot):
    from nuscenes.eval.common.loaders import load_prediction
    from nuscenes.eval.detection.data_classes import DetectionBox

    bevperc("run", v3_bundle, "--nuscenes", dataroot, "--out", "results", "--device", "cpu")
    boxes, meta = load_prediction("results/detection.json", 500, DetectionBox)
    assert (len(boxes.sample_tokens), meta["use_camera"]) == (4, True)


def test_a_damaged_image_is_named_as_it_is_spelt(bevperc, v3_bundle, dataroot, tmp_path):
    (image := dataroot / "sample-3-left.png").write_bytes(b"")
    assert str(image) in bevperc("run", v3_bundle, "--nuscenes", dataroot, "--out", "out", "--device", "cpu")
    assert len(json.loads((tmp_path / "out/detection.json").read_text())["results"]) == 4


def test_verify(bevperc, v3_bundle, dataroot, monkeypatch):
    assert "agrees over 4 frames" in bevperc(
        "verify", v3_bundle, "--nuscenes", dataroot, "--limit", 9, "--device", "cpu"
    )
    monkeypatch.setitem(comparison.LIMITS, "fp32", comparison.Limits(0, 0, 0))
    assert "The stage image_encoder diverges" in bevperc("verify", v3_bundle, "--device", "cpu", status=1)


def test_bench(bevperc, v2_bundle, tmp_path):
    printed = bevperc("bench", v2_bundle, "--fps", "--mem", "--frames", 12, "--json", "new/b.json", "--device", "cpu")
    figures = json.loads((tmp_path / "new/b.json").read_text())
    assert all(word in printed for word in ("FPS", "p99", "Peak memory", figures["hardware"], "untrained"))
    assert 0 < figures["latency_ms"]["p50"] <= figures["latency_ms"]["p99"]
    assert list(figures["stages_ms"]) == ["prepare", "image_encoder", "decoder"]
    assert (figures["frames"], len(figures["warm_up_ms"]), figures["peak_device_mb"]) == (12, 3, 0)
    assert figures["fps"] > 0 < figures["peak_host_mb"]
    assert "FPS" not in bevperc("bench", v2_bundle, "--mem", "--frames", 1, "--device", "cpu")


def test_build(bevperc, v2_bundle):
    assert "needs no engines" in bevperc("build", v2_bundle, "--device", "cpu")
    pytest.importorskip("tensorrt_rtx")
    printed = bevperc("build", v2_bundle, "--backend", "tensorrt-rtx", "--device", "cpu")
    assert "4 tensorrt-rtx engines" in printed
    assert "have not been run" in printed


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("export --config sparse5d", "The presets are"),
        ("export", "Give --config"),
        ("export --config bevfusion-det-r50", "--checkpoint"),
        ("export --config sparse4d-demo --image-size 1080p", "1920x1080"),
        ("export --config sparse4d-demo --checkpoint [bold]x.pth", "[bold]x.pth is not a file"),
        ("export --config sparse4d-demo --checkpoint x.pth --random-weights", "not both"),
        ("export --config sparse4d-demo --cameras a,,b", "cameras.1"),
        ("export --config sparse4d-demo --precision int4", "not supported"),
        ("export --config sparse4d-demo --precision int8", "frames to calibrate on"),
        ("export --config sparse4d-demo --random-weights --out /dev/null/x", "/dev/null"),
        ("export --config bevfusion-multitask-600", "--random-weights"),
        ("bench nowhere", "not a bundle"),
        ("bench {bundle} --backend trt", "no backend 'trt'"),
        ("run {bundle} --out results", "--nuscenes ROOT"),
        ("verify {bundle} --scene scene-0103", "--nuscenes ROOT"),
    ],
)
def test_a_mistake_gets_status_2_and_one_message(bevperc, v2_bundle, command, message):
    printed = bevperc(*(word.format(bundle=v2_bundle) for word in command.split()), status=2)
    assert message in printed
    assert printed.count("Error: ") == 1
