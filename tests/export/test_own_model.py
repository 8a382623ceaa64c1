"""A model unlike the published ones, from its training checkpoint to its results."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
import yaml
from onnx import TensorProto, helper

from bevperc import Engine
from bevperc.bundle import Bundle
from bevperc.errors import CheckpointError, ConfigError, FrameError
from bevperc.export import export
from bevperc.models import create_model
from bevperc.models.bevfusion.head_config import OwnHeadConfig
from bevperc.models.bevfusion.own_head import import_head
from bevperc.models.loading import load_config
from bevperc.models.weights import random_weights
from bevperc.tensors import TensorSpec
from tests.config.training_configs import CLASSES, MIT, MMDET3D, SPARSE4D, changed, dumped, stored_config
from tests.helpers import TINY_ALTERNATIVE, assert_close, frames_for, fusion_config

FEATURES = TensorSpec("float32", (1, 12, 40, 24))
GRID = {"classes": ["soil", "crop"], "x": [-40, 120], "y": [-48, 48], "cell": 4}
MIXING = np.random.default_rng(0).normal(size=(2, 12, 1, 1)).astype(np.float32)


def write_head(file, *extra_nodes, shape=("batch", 12, "x", "y")):
    """As an old exporter would: opset 11, open shapes, and weights listed among the inputs."""
    value = helper.make_tensor_value_info
    nodes = [helper.make_node("Conv", ["images", "w"], ["logits"]), helper.make_node("Relu", ["images"], ["scores"])]
    inputs = [value("images", TensorProto.FLOAT, shape), value("w", TensorProto.FLOAT, MIXING.shape)]
    outputs = [value(name, TensorProto.FLOAT, ["a", "b", "c", "d"]) for name in ("logits", "scores")]
    graph = helper.make_graph(
        [*nodes, *extra_nodes], "head", inputs, outputs, [onnx.numpy_helper.from_array(MIXING, "w")]
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=3), file)
    return str(file)


@pytest.fixture(scope="module")
def farm_bundle(tmp_path_factory):
    """Seven cameras of mixed sizes, seven classes to 120 m, no velocity or intensity, and a head of its own."""
    run = tmp_path_factory.mktemp("run") / "été 2"
    run.mkdir()
    training = changed(MIT, "model.heads.crops", {"type": "CropHead"})
    (run / "configs.yaml").write_text(yaml.safe_dump(training))
    write_head(run / "crops.onnx")
    own_map = GRID | {"activation": "softmax", "output": "logits"}
    mine = {
        "extends": "configs.yaml",
        "checkpoint": "latest.pth",
        "cameras": list("abcdefg"),
        "images": {
            "source_size": [70, 130],
            "per_camera": {"c": {"source_size": [50, 90], "scale": 0.8, "crop": [3, 5]}},
        },
        "own_head": {"onnx": "crops.onnx", "replaces": "heads.crops", "map": own_map},
    }
    (run / "mine.yaml").write_text(yaml.safe_dump(mine))
    weights = random_weights(create_model(load_config(run / "mine.yaml"))) | {"heads.crops.w": torch.zeros(2)}
    torch.save({"state_dict": weights}, run / "latest.pth")
    return export(run / "mine.yaml", run / "bundle")


@pytest.mark.long
def test_seven_classes_at_120_metres(farm_bundle):
    with (
        Engine(farm_bundle, "onnxruntime", device="cpu") as engine,
        Engine(farm_bundle, "torch", device="cpu") as other,
    ):
        for frame in frames_for(farm_bundle, 2):
            assert_close(other.run(frame), result := engine.run(frame))
        assert (engine.classes, frame.points.shape[1], result.boxes.velocities) == (tuple(CLASSES), 4, None)
        assert result.boxes.centers[:, 0].max() > 62  # Past every range of nuScenes.
        buffer = engine.sweep_buffer()
        buffer.add(np.array([[0.5, 0, 0]]), 0.0, np.eye(4))
        buffer.add(np.array([[119.0, 0, 0]]), 0.25, np.eye(4))
        assert buffer.points().tolist() == [[119, 0, 0, 0], [0.5, 0, 0, 0.25]]


def test_the_bundle_records_each_view_and_refuses_other_sizes(farm_bundle):
    engine, (frame,) = Engine(farm_bundle, device="cpu"), frames_for(farm_bundle, 1)
    views = Bundle(farm_bundle).manifest.views
    assert [(views[name].source_size, views[name].scale, views[name].crop) for name in "bc"] == [
        ((70, 130), 0.6, (10, 7)),
        ((50, 90), 0.8, (3, 5)),
    ]
    with pytest.raises(FrameError, match=r"\['c'\].image is uint8\[70, 130, 3\]; expected RGB uint8\[50, 90, 3\]"):
        engine.run(replace(frame, cameras=frame.cameras | {"c": frame.cameras["b"]}))


def test_the_own_heads_outputs_come_back_by_name_and_as_the_map(farm_bundle):
    result = Engine(farm_bundle, device="cpu").run(frames_for(farm_bundle, 1)[0])
    assert list(result.outputs) == ["scores"]  # The features, which are never negative.
    expected = torch.conv2d(torch.from_numpy(result.outputs["scores"]), torch.from_numpy(MIXING))[0].softmax(0)
    np.testing.assert_allclose(result.map.probabilities, expected, atol=1e-6)
    assert (result.map.classes, result.map.corner, result.map.cell) == (("soil", "crop"), (-40, -48), 4)
    assert expected.std() > 0.01


def test_verify_and_build_cover_the_own_head(bevperc, farm_bundle):
    printed = bevperc("verify", farm_bundle, "--limit", 1, "--device", "cpu")
    assert "own/scores" in printed
    assert "camera_bev" in printed
    pytest.importorskip("tensorrt_rtx")
    assert "engine for own_head" in bevperc("build", farm_bundle, "--backend", "tensorrt-rtx", "--device", "cpu")


@pytest.mark.parametrize(
    ("nodes", "shape", "own_map", "message"),
    [
        ([], (1, 12, 24, 40), None, r"12x24x40.*expected one, the BEV features: float32\[1, 12, 40, 24\]"),
        ([helper.make_node("DeformConv", ["images"], ["z"], domain="mmcv")], FEATURES.shape, None, "DeformConv is not"),
        ([helper.make_node("NonZero", ["images"], ["z"])], FEATURES.shape, None, "NonZero depends on the data"),
        ([], FEATURES.shape, {}, "one of its outputs: logits, scores"),
        ([], FEATURES.shape, {"output": "logits", "cell": 2}, r"own_head.map's .* give float32\[2, 80, 48\]"),
    ],
)
def test_a_head_that_does_not_fit_is_refused(tmp_path, nodes, shape, own_map, message):
    grid = None if own_map is None else GRID | {"activation": "sigmoid"} | own_map
    with pytest.raises(ConfigError, match=message):
        import_head(OwnHeadConfig(onnx=write_head(tmp_path / "a.onnx", *nodes, shape=shape), map=grid), FEATURES)


def test_a_head_that_is_not_onnx_is_refused(tmp_path):
    (tmp_path / "a.onnx").write_text("version https://git-lfs")
    with pytest.raises(ConfigError, match="not a valid ONNX file"):
        import_head(OwnHeadConfig(onnx=str(tmp_path / "a.onnx")), FEATURES)


def save_checkpoint(file, training, key):
    config = stored_config(dumped(training), cameras=["a"])
    torch.save({"state_dict": random_weights(create_model(config)), "meta": {key: dumped(training)}}, file)
    return config


@pytest.mark.long
def test_with_no_config_the_checkpoints_own_is_used(bevperc, tmp_path):
    config = save_checkpoint(tmp_path / "iter_9.pth", SPARSE4D, "config")
    bevperc("export", "--checkpoint", "iter_9.pth", "--cameras", "a")
    assert Bundle(tmp_path / "engines/iter_9").manifest.config == config
    torch.save({"a": torch.zeros(1)}, tmp_path / "bare.pth")
    assert "holds no config" in bevperc("export", "--checkpoint", "bare.pth", status=2)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [("images.mean", [0, 0, 0], "images.mean is"), ("classes", CLASSES[::-1], r"classes is \['gate'")],
)
def test_a_config_that_contradicts_the_checkpoints_own_is_refused(tmp_path, path, value, message):
    config = save_checkpoint(tmp_path / "a.pth", MMDET3D, "cfg")
    with pytest.raises(ConfigError, match=message):
        export(
            config.model_validate(changed(config.model_dump(), path, value)),
            tmp_path / "b",
            checkpoint=tmp_path / "a.pth",
        )


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("detection.velocity", True, "trained: detection.velocity"),
        ("points.columns", ["x", "y", "z"], "trained: points.columns"),
        ("classes", [*CLASSES, "goat"], "trained: classes"),
    ],
)
def test_a_config_that_contradicts_the_weights_names_the_setting(farm_bundle, tmp_path, path, value, message):
    config = load_config(farm_bundle.parent / "mine.yaml")
    wrong = changed(config.model_dump() | {"own_head": config.own_head, "checkpoint": config.checkpoint}, path, value)
    with pytest.raises(CheckpointError, match=message):
        export(config.model_validate(wrong), tmp_path / "b")


@pytest.mark.long
def test_an_own_head_with_only_integer_outputs(tmp_path):
    node = helper.make_node("ArgMax", ["features"], ["best"], axis=1)
    inputs = [helper.make_tensor_value_info("features", TensorProto.FLOAT, [1, "c", "x", "y"])]
    graph = helper.make_graph(
        [node], "head", inputs, [helper.make_tensor_value_info("best", TensorProto.INT64, list("abcd"))]
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), tmp_path / "a.onnx")
    config = fusion_config(
        lidar=None,
        detection=None,
        classes=[],
        map=None,
        own_head={"onnx": str(tmp_path / "a.onnx")},
        camera=TINY_ALTERNATIVE["camera"],
        decoder=None,
    )
    bundle = export(config, tmp_path / "bundle", random_weights=True)
    assert Engine(bundle, device="cpu").run(frames_for(bundle, 1)[0]).outputs["best"].shape == (1, 1, 16, 24)


@pytest.mark.long
def test_the_high_resolution_model_from_its_own_training_run(tmp_path):
    """A finer camera grid than the LiDAR's, no BEV decoder, and the user's own head with our ASPP head's layers."""
    training = changed(changed(MIT, "model.decoder", None), "model.encoders.camera.vtransform.downsample", 1)
    scopes = {"input_scope": [[-40, 120, 2], [-48, 48, 2]], "output_scope": [[-30, 30, 1], [-20, 20, 1]]}
    head = {"type": "EnhancedHead", "aspp_channels": 8, "classes": ["lane"], "grid_transform": scopes}
    (tmp_path / "configs.yaml").write_text(yaml.safe_dump(changed(training, "model.heads", {"map": head})))
    rig = {"cameras": ["a"], "source_size": (70, 130)}
    with pytest.raises(ConfigError, match=r"(?s)resample: true.*own_head"):
        load_config(tmp_path / "configs.yaml", **rig)
    mine = {"extends": "configs.yaml", "lidar": {"resample": True}}
    (tmp_path / "own.yaml").write_text(yaml.safe_dump(mine | {"own_head": {"onnx": "a.onnx", "replaces": "heads.map"}}))
    assert load_config(tmp_path / "own.yaml", **rig).bev_shape == (80, 48)

    mine |= {
        "map": {"type": "aspp", "widths": [8, 8, 4, 4]},
        "rename_weights": {"heads.map.aspp.": "heads.map.branches."},
    }
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(mine))
    weights = random_weights(create_model(load_config(tmp_path / "mine.yaml", **rig)))
    torch.save({key.replace(".branches.", ".aspp."): value for key, value in weights.items()}, tmp_path / "latest.pth")
    bundle = export(tmp_path / "mine.yaml", tmp_path / "bundle", checkpoint=tmp_path / "latest.pth", **rig)
    assert Engine(bundle, device="cpu").run(frames_for(bundle, 1)[0]).map.probabilities.shape == (1, 60, 40)
