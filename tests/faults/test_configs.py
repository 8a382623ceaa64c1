"""Configs and checkpoints that were misread, or refused though they are valid."""

import collections
import re
import shutil
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from bevperc.errors import CheckpointError, ConfigError
from bevperc.export.checkpoint import read_checkpoint, renamed
from bevperc.export.stored_config import check_against_stored
from bevperc.models.bevfusion.boxes import finish_boxes
from bevperc.models.generated import generated_frames
from bevperc.models.loading import load, load_config
from tests.config.training_configs import MMDET3D, SPARSE4D, changed, dumped
from tests.helpers import run_modules

FILES = Path(__file__).with_name("files")


@pytest.fixture
def extending(tmp_path):
    def write(parent, **settings):
        if (sample := next(FILES.glob(f"{parent}*"), None)) is not None:
            shutil.copy(sample, tmp_path / parent)
        (tmp_path / "mine.yaml").write_text(yaml.safe_dump({"extends": parent, **settings}))
        return tmp_path / "mine.yaml"

    return write


@pytest.mark.parametrize("preset", ["bevfusion-det", "sparse4d-v3-r50"])
@pytest.mark.parametrize("size", [(1080, 1920), (2160, 3840), (720, 1280), (1200, 1600), (1536, 2048)])
def test_another_image_size_keeps_the_field_of_view_and_the_horizon(preset, size):
    trained, ours = (load_config(preset, source_size=each).views["CAM_FRONT"] for each in ((900, 1600), size))
    assert ours.scaled_size[1] == pytest.approx(trained.scaled_size[1], abs=1)
    assert ours.scaled_size[0] / 2 - ours.crop[0] == pytest.approx(trained.scaled_size[0] / 2 - trained.crop[0], abs=1)


def test_a_stated_scale_is_kept_and_the_share_is_printed(bevperc, extending):
    file = extending("bevfusion-det", images={"source_size": [1080, 1920], "scale": 0.48})
    assert "scaled by 0.48, and the network sees 38% of" in " ".join(bevperc("inspect", "--config", file).split())
    assert "54%" in bevperc("inspect", "--config", "bevfusion-det", "--image-size", "3840x2160")


def test_fewer_cameras_than_in_training_are_recorded(tmp_path):
    settings = load_config("sparse4d-demo").model_dump(mode="json", exclude={"trained_cameras"})
    (tmp_path / "own.yaml").write_text(yaml.safe_dump(settings))
    for source in ("sparse4d-demo", tmp_path / "own.yaml"):
        assert load_config(source, cameras=["front"]).trained_cameras == 4


@pytest.mark.parametrize(
    ("convention", "z", "sizes", "angle"),
    [
        ({"origin": "center", "sizes": "lwh", "yaw": "cw_from_x"}, -1.0, [4.5, 1.8], -0.3),
        ({"origin": "center", "sizes": "wlh", "yaw": "cw_from_minus_y"}, -1.0, [1.8, 4.5], -0.3 - np.pi / 2),
        ("mit", -0.2, [1.8, 4.5], -0.3 - np.pi / 2),
        ("mmdet3d", -1.0, [4.5, 1.8], 0.3),
    ],
)
def test_an_own_dataset_must_state_its_box_convention(extending, convention, z, sizes, angle):
    with pytest.raises(ConfigError, match=r"(?s)YardDataset.*box_convention: FILL_IN"):
        load_config(FILES / "own-dataset.yaml")
    config = load_config(extending("own-dataset.yaml", box_convention=convention))
    row = np.array([[2, 3, z, *sizes, 1.6, np.sin(angle), np.cos(angle)]], np.float32)
    boxes = finish_boxes(config, {"boxes": row, "scores": np.ones(1), "labels": np.zeros(1, int)})
    np.testing.assert_allclose([*boxes.centers[0], *boxes.sizes[0], *boxes.yaws], [2, 3, -1, 4.5, 1.8, 1.6, 0.3], 1e-5)


def test_an_unknown_datasets_peak_test_must_be_stated(extending):
    with pytest.raises(ConfigError, match=r"(?s)'yard'.*no_peak_test: FILL_IN"):
        load_config(extending("unknown-peak-test.yaml", box_convention="mit"))
    file = extending("unknown-peak-test.yaml", box_convention="mit", detection={"no_peak_test": ["walker"]})
    assert load_config(file).detection.no_peak_test == ("walker",)


@pytest.mark.parametrize(
    ("name", "settings", "setting", "value"),
    [
        ("set-literal.py", {}, "classes", ["van", "walker"]),
        ("layernorm-alias.py", {"cameras": ["a"]}, "model", "sparse4d"),
        ("scalar-resize.yaml", {"cameras": ["a"], "images": {"source_size": [140, 260]}}, "images.scale", [0.5]),
        ("spare-nms-scale.yaml", {}, "detection.type", "center"),
        ("no-classes.py", {"classes": ["van", "walker"]}, "classes", ["van", "walker"]),
        ("own-label-step.yaml", {"training": {"ignore": ["LoadYardMasks"]}}, "classes", ["van", "walker"]),
        ("three-stages.yaml", {}, "lidar.widths", [8, 8, 16]),
    ],
)
def test_valid_configs_load_and_run(extending, name, settings, setting, value):
    convention = {"box_convention": "mit"} if name.endswith(".yaml") else {}
    config = load_config(extending(name, **settings, **convention))
    assert config.answer_settings()[setting] == value
    assert run_modules(config, next(generated_frames(config, 1))).boxes is not None


def test_a_refusal_lists_every_blocker_and_a_file_to_start_from(bevperc, tmp_path):
    training = yaml.safe_load((FILES / "own-label-step.yaml").read_text())
    training["model"] |= {"frozen_modules": ["decoder"], "type": "BEVFusionPlus"}
    training["data"]["test"]["pipeline"][0]["type"] = "CustomLoadPointsFromFile"
    (tmp_path / "run é.yaml").write_text(yaml.safe_dump(training))
    start = bevperc("inspect", "--config", "run é.yaml", status=2).partition("\n\n")[2]
    (tmp_path / "mine.yaml").write_text(start)
    assert "Replace FILL_IN" in bevperc("inspect", "--config", "mine.yaml", status=2)
    answers = {"box_convention": "mit", "columns": "[x, y, z, intensity]", "sweeps": "0"}
    (tmp_path / "mine.yaml").write_text(re.sub(r"(\w+): FILL_IN", lambda key: f"{key[1]}: {answers[key[1]]}", start))
    printed = bevperc("inspect", "--config", "mine.yaml")
    understood, ignored = printed.split("Ignored:")
    assert (
        "BEVFusionPlus computes what BEVFusion does" in understood and "map of 16 x 16 cells of 2 x 2 m" in understood
    )
    assert "LoadYardMasks" in ignored and "model.frozen_modules" in ignored


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("CLASS_NAMES: [car]\nMODEL: {NAME: BevFusion}", "OpenPCDet"),
        ("model: {type: sparse4d}\ndataset: {classes: [person]}", "TAO"),
        (
            dumped(changed(MMDET3D, "model.pts_middle_encoder", {"type": "PointPillarsScatter"})),
            "mmdetection3d's pillars",
        ),
        (dumped(changed(SPARSE4D, "model.head", {"type": "Sparse4DHead", "num_decoder": 6})), "Sparse4D v1"),
    ],
    ids=range(4),
)
def test_other_networks_get_their_true_reason(tmp_path, text, reason):
    (tmp_path / "theirs.yaml").write_text(text)
    with pytest.raises(ConfigError, match=reason):
        load_config(tmp_path / "theirs.yaml")


STEP = "test_dataloader.dataset.pipeline"
UNREADABLE = changed(MMDET3D, "model.novelty", 1)


@pytest.mark.parametrize(
    ("path", "value", "named", "on_purpose"),
    [
        ("model.data_preprocessor.bgr_to_rgb", True, "bgr_to_rgb", None),
        ("model.data_preprocessor.mean", [1, 2, 3], "images.mean", {"images": {"mean": [102, 102, 102]}}),
        (f"{STEP}.2.sweeps_num", 5, "points.sweeps is 2, not 5", {"points": {"sweeps": 2}}),
        (f"{STEP}.3.resize_lim", [0.5, 0.5], "images.scale", {"images": {"scale": 0.6}}),
        ("model.bbox_head.nms_kernel_size", 3, "detection.peak_window", {"detection": {"peak_window": 5}}),
        ("model.bbox_head.decoder_layer.self_attn_cfg.num_heads", 4, "detection.heads", None),
    ],
)
def test_a_checkpoints_own_config_is_compared_as_far_as_it_can_be_read(
    tmp_path, extending, path, value, named, on_purpose
):
    (tmp_path / "run.py").write_text(dumped(MMDET3D))
    check_against_stored(load(tmp_path / "run.py", source_size=(70, 130)), dumped(UNREADABLE))
    stored = dumped(changed(UNREADABLE, path, value))
    with pytest.raises(ConfigError, match=named):
        check_against_stored(load(tmp_path / "run.py", source_size=(70, 130)), stored)
    if on_purpose:
        check_against_stored(load(extending("run.py", **on_purpose), source_size=(70, 130)), stored)


class Options(dict):
    def __init__(self):
        super().__init__(seed=1)
        self.frozen = True


def test_mappings_and_lists_of_any_class_in_a_checkpoints_meta_are_skipped(tmp_path):
    others = [Options(), collections.defaultdict(list, a=[1]), Namespace(a=Options()), np.arange(3.0), np.float64(2)]
    torch.save({"state_dict": {"w": torch.ones(2)}, "meta": {"cfg": "a = 1", "others": others}}, tmp_path / "a.pth")
    weights, text = read_checkpoint(str(tmp_path / "a.pth"))
    assert (weights["w"].tolist(), text) == ([1, 1], "a = 1")


def test_a_home_folder_that_does_not_exist(bevperc, extending):
    file = extending("sparse4d-demo", checkpoint="~nobody-here/x.pth")
    assert "is not a file" in bevperc("export", "--config", file, status=2)
    assert "neither a file" in bevperc("export", "--config", "~nobody-here/x.yaml", status=2)


def test_weights_are_renamed_by_their_longest_prefix_or_dropped():
    weights = dict.fromkeys(["a.b.w", "a.c.w", "aux.w", "z"], torch.ones(1))
    assert list(renamed(weights, {"a.": "x.", "a.b.": "y.", "aux.": None})) == ["y.w", "x.c.w", "z"]
    for prefixes, message in (({"b.": "c."}, "no key of the checkpoint"), ({"a.b.": "a.c."}, "two weights")):
        with pytest.raises(CheckpointError, match=message):
            renamed(weights, prefixes)
