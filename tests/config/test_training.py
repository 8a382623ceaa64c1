import json
from contextlib import suppress

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from bevperc.config.text import parse_python
from bevperc.errors import ConfigError
from bevperc.models.generated import generated_frames
from bevperc.models.loading import load_config
from tests.config.training_configs import ABSENT, CLASSES, MIT, MMDET3D, SPARSE4D, changed, dumped, stored_config
from tests.helpers import run_modules

RIG = {"cameras": ["nose", "tail"], "source_size": (70, 130)}
CAMERA, LIDAR, HEAD = "model.encoders.camera", "model.encoders.lidar", "model.heads.object"


def read(config):
    return stored_config(dumped(config), **RIG)


def test_mits_config():
    config = read(MIT)
    assert (config.classes, config.bev_shape, config.range.x) == (tuple(CLASSES), (40, 24), (-40, 120))
    assert (config.lidar.voxel_size, config.lidar.max_voxels, config.lidar.layers) == ((0.5, 0.5, 0.25), 400, 33)
    assert config.points.model_dump() == {
        "columns": ("x", "y", "z", "age"),
        "sweeps": 2,
        "drop_close": False,
        "pad_lone_scan": False,
    }
    assert (config.images.scale, config.images.mean, config.camera.neck_aligns_corners) == (0.6, (102,) * 3, True)
    assert (config.detection.velocity, config.detection.peak_window, config.decoder.layers) == (False, 5, (2, 2))


def test_mmdetection3ds_config_says_the_same_but_pads_mixed_sizes():
    config = read(MMDET3D).model_dump()
    assert (config["lineage"], config["images"]["pad_to_largest"]) == ("mmdet3d", True)
    assert changed(config | {"lineage": "mit"}, "images.pad_to_largest", False) == read(MIT).model_dump()


def test_sparse4ds_config():
    config = stored_config(dumped(SPARSE4D), cameras=["a", "b", "c"])
    assert (config.version, config.layers, config.heads, config.groups, config.longest_gap) == (3, 2, 4, 2, 1)
    assert (config.views["c"].source_size, config.views["c"].crop) == ((80, 120), (5, 0))
    assert len(run_modules(config, next(generated_frames(config, 1))).boxes) == 10


@pytest.mark.parametrize(("dataset", "exempt"), [("nuScenes", ("8", "9")), ("Waymo", ("1", "2")), (None, ())])
def test_the_dataset_decides_which_classes_skip_the_peak_test(dataset, exempt):
    config = changed(changed(MIT, "data.test.object_classes", list("0123456789")), f"{HEAD}.num_classes", 10)
    assert read(changed(config, f"{HEAD}.test_cfg.dataset", dataset)).detection.no_peak_test == exempt


def test_only_nuscenes_rig_is_ever_assumed():
    assert stored_config(dumped(MMDET3D)).views["CAM_BACK_RIGHT"].source_size == (900, 1600)
    for config, rig, advice in (
        (changed(MMDET3D, "test_dataloader.dataset.type", "FarmDataset"), {}, "--cameras"),
        (changed(MMDET3D, "test_dataloader.dataset.type", "FarmDataset"), {"cameras": ["a"]}, "--image-size"),
        (SPARSE4D, {}, "--cameras"),
    ):
        with pytest.raises(ConfigError, match=advice):
            stored_config(dumped(config), **rig)


@pytest.mark.parametrize(
    ("config", "path", "value", "message"),
    [
        (MIT, f"{CAMERA}.backbone.type", "VoVNet", "backbone.type is 'VoVNet'"),
        (MIT, f"{CAMERA}.backbone.style", "caffe", "backbone.style is 'caffe'"),
        (MIT, f"{CAMERA}.backbone.dcn", {"type": "DCNv2"}, "backbone.dcn is"),
        (MIT, f"{CAMERA}.vtransform.add_depth_features", True, "vtransform.add_depth_features"),
        (MIT, f"{CAMERA}.vtransform.xbound", [-40, 124, 2], "xbound with its ybound gives .* but .*point_cloud_range"),
        (MIT, f"{CAMERA}.vtransform.zbound", [-10, 10, 5], "one layer"),
        (MIT, f"{CAMERA}.vtransform.image_size", [64, 64], "image_size gives .* but .*final_dim"),
        (MIT, f"{CAMERA}.vtransform.dbound", "${depth}", "still holds"),
        (MIT, f"{LIDAR}.backbone.sparse_shape", [1440, 1440, 41], "sparse_shape gives .* but .*voxel_size"),
        (MIT, f"{LIDAR}.backbone.in_channels", 5, "in_channels gives .* but .*use_dim"),
        (MIT, "model.encoders.radar", {"voxelize": {}}, "model.encoders.radar"),
        (MIT, "model.fuser.type", "AddFuser", "AddFuser"),
        (MIT, "model.decoder.backbone.norm_cfg", {"type": "GN"}, "backbone.norm_cfg"),
        (MIT, "model.decoder.neck.upsample_strides", [1, 4], "cannot join"),
        (MIT, "model.heads.lanes", {"type": "LaneHead"}, "model.heads.lanes .* `own_head`"),
        (MIT, f"{HEAD}.num_decoder_layers", 3, "num_decoder_layers is 3"),
        (MIT, f"{HEAD}.test_cfg.nms_type", "circle", "nms_type"),
        (MIT, f"{HEAD}.test_cfg.grid_size", [192, 320, 32], "grid_size gives"),
        (MIT, f"{HEAD}.bbox_coder.pc_range", [-54, -54], "bbox_coder gives"),
        (MIT, "data.test.object_classes", ["car"], "num_classes gives .* but the list of classes"),
        (MIT, "data.test.pipeline.1.reduce_beams", 4, "reduce_beams"),
        (MIT, "data.test.pipeline.3.is_train", True, "is_train"),
        (MIT, "data.test.pipeline.4.point_cloud_range", [-9, -9, -9, 9, 9, 9], r"pipeline\[4\].point_cloud_range"),
        (MIT, "data.test.pipeline.5", ABSENT, "no ImageNormalize"),
        (MIT, "data.test.pipeline.6", {"type": "Dehaze"}, "'Dehaze'"),
        (MMDET3D, "model.data_preprocessor.bgr_to_rgb", True, "bgr_to_rgb"),
        (MMDET3D, "model.data_preprocessor.pad_size_divisor", 64, "pad_size_divisor"),
        (MMDET3D, "test_dataloader.dataset.pipeline.1.norm_intensity", True, "norm_intensity"),
        (SPARSE4D, "model.use_deformable_func", False, "use_deformable_func"),
        (SPARSE4D, "model.img_neck.start_level", 1, "start_level"),
        (SPARSE4D, "model.head.decouple_attn", False, "decouple_attn"),
        (SPARSE4D, "model.head.operation_order.2", "ffn", "operation_order"),
        (SPARSE4D, "data.test.pipeline.2.to_rgb", False, "to_rgb"),
    ],
)
def test_what_is_not_implemented_or_does_not_agree_is_refused_by_name(config, path, value, message):
    with pytest.raises(ConfigError, match=message):
        read(changed(config, path, value))


def test_the_users_own_head_is_left_to_its_file(tmp_path):
    (tmp_path / "configs.yaml").write_text(yaml.safe_dump(changed(MIT, "model.heads.lanes", {"type": "LaneHead"})))
    (tmp_path / "mine.yaml").write_text("extends: configs.yaml\nown_head: {onnx: a.onnx, replaces: heads.lanes}")
    assert load_config(tmp_path / "mine.yaml", **RIG).own_head.onnx == str(tmp_path / "a.onnx")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("configs.yaml", yaml.safe_dump(MIT).replace("0.001", "1e-3")),
        ("config.json", json.dumps(MIT)),
        ("run.py", dumped(MIT)),
        ("run.txt", dumped(MIT)),
    ],
    ids=["yaml", "json", "py", "txt"],
)
def test_a_config_as_windows_saves_it(tmp_path, name, text):
    file = tmp_path / f"mon modèle {name}"
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_config(file, **RIG) == read(MIT)


@pytest.mark.parametrize(
    ("line", "message"),
    [("x = open({marker!r}, 'w')", "never run"), ("import os", "never run"), ("_base_ = ['a.py']", "flat config")],
)
def test_python_is_never_run(tmp_path, line, message):
    with pytest.raises(ConfigError, match=message):
        stored_config(dumped(MIT) + line.format(marker=str(tmp_path / "ran")))
    assert not (tmp_path / "ran").exists()


def paths(value, kinds=(dict, list), prefix=""):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield f"{prefix}{key}", item
        if isinstance(item, kinds):
            yield from paths(item, kinds, f"{prefix}{key}.")


SETTINGS = [(config, path) for config in (MIT, MMDET3D, SPARSE4D) for path, _ in paths(config)]
SECTIONS = [
    (config, path)
    for config in (MIT, MMDET3D, SPARSE4D)
    for path, item in paths(config, dict)
    if path.startswith("model") and isinstance(item, dict) and "loss" not in path
]
scalars = st.none() | st.booleans() | st.integers(-2, 10**10) | st.floats(allow_nan=False) | st.text(max_size=4)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["type", "a"]), inner),
    max_leaves=6,
)


@given(values)
def test_dumped_values_come_back(value):
    assert parse_python(dumped({"x": value}))["x"] == value


@settings(max_examples=400)
@given(st.sampled_from(SETTINGS), values | st.just(ABSENT))
def test_any_value_anywhere_is_read_or_refused_clearly(setting, value):
    with suppress(ConfigError):
        assert read(changed(*setting, value)).cameras == ("nose", "tail")


def test_an_unknown_setting_is_never_ignored():
    for config, path in SECTIONS:
        with pytest.raises(ConfigError, match="novelty"):
            read(changed(config, f"{path}.novelty", [1]))
