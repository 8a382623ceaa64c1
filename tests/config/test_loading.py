from importlib import resources
from pathlib import Path

import pytest

from bevperc.config import presets
from bevperc.errors import ConfigError
from bevperc.models.loading import load_config
from tests.helpers import TINY_ALTERNATIVE, TINY_FUSION, fusion_config

TEXT = (resources.files("bevperc_presets") / "sparse4d-v3-r50.yaml").read_text()


def test_presets():
    assert all(name.startswith(load_config(name).model) for name in presets())
    large = load_config("bevfusion-multitask-600")
    assert (large.bev_shape, large.map.shape, large.checkpoint) == ((540, 540), (600, 600), None)
    assert load_config("sparse4d-v3-r50").checkpoint.endswith("/sparse4dv3_r50.pth")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    file = tmp_path / "mon modèle.yaml"
    file.write_text(TEXT + "confidence_decay: 6e-1\n", encoding=encoding, newline="\r\n")
    assert load_config(file) == load_config("sparse4d-v3-r50")


def test_a_file_extends_a_preset_or_another_file(tmp_path):
    (tmp_path / "a.yaml").write_text("extends: bevfusion-det\nlidar: {max_voxels: 9000}\ncheckpoint: a.pth")
    (tmp_path / "more").mkdir()
    (tmp_path / "more/b.yaml").write_text("extends: ../a.yaml\ncamera: {backbone: {type: resnet}}")
    config = load_config(tmp_path / "more/b.yaml", source_size=(1080, 1920))
    assert (config.lidar.max_voxels, config.lidar.voxel_size) == (9000, (0.075, 0.075, 0.2))
    assert (config.camera.backbone.depth, config.camera.lift, config.images.scale) == (50, "depth-lss", 0.4)
    assert config.views["CAM_BACK"].crop == (176, 32)
    assert Path(config.checkpoint).resolve() == tmp_path / "a.pth"


def test_mixed_sizes_are_padded_or_stated():
    def views(**images):
        return fusion_config(images=TINY_FUSION["images"] | images).views

    with pytest.raises(ConfigError, match="back has a source_size of its own, so it needs the `scale` and `crop`"):
        views(per_camera={"back": {"source_size": [60, 140]}})
    front, back = views(per_camera={"back": {"source_size": [60, 140]}}, pad_to_largest=True).values()
    assert (front.padded_size, front.crop) == (back.padded_size, back.crop) == ((70, 140), (2, 6))
    front, back = views(per_camera={"back": {"source_size": [60, 140], "scale": 0.7, "crop": [1, 9]}}).values()
    assert (front.scale, front.crop, back.scale, back.crop, back.padded_size) == (0.6, (2, 3), 0.7, (1, 9), (60, 140))


def test_a_checkpoint_path_is_relative_to_its_config(tmp_path):
    (tmp_path / "a.yaml").write_text(TEXT.replace("checkpoint: ", "checkpoint: last.pth #"))
    assert load_config(tmp_path / "a.yaml").checkpoint == str(tmp_path / "last.pth")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT + "bank: 3", "bank: Extra inputs"),
        (TEXT + "bank_size: 300", "bank_size is set twice"),
        (TEXT.replace("600", "900"), r"bank_size \(900\) must be less than instances"),
        (TEXT.replace("CAM_BACK_LEFT", "CAM_BACK"), "CAM_BACK is named twice"),
        (TEXT.replace("1600", "160000"), "images.source_size.1: Input should be less"),
        ("model: [", "not valid YAML"),
        ("", "must hold"),
        ("extends: a.yaml", "extends itself"),
        ("extends: sparse5d", "extends sparse5d: It is neither"),
        ("a0: &0 [1]\n" + "".join(f"a{n + 1}: &{n + 1} [*{n}, *{n}]\n" for n in range(60)), "over 100000 values"),
        ("#" * 2**21, "over 1 MB"),
        ("model: pointpillars", "one of sparse4d, bevfusion"),
    ],
    ids=lambda text: text[-20:],
)
def test_mistakes_are_named(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        load_config(tmp_path / "a.yaml")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"range": TINY_FUSION["range"] | {"x": [-6, 10.1]}}, "range and camera.cell disagree"),
        ({"range": TINY_FUSION["range"] | {"x": [10, -6]}}, "lower end first"),
        (
            {"lidar": TINY_FUSION["lidar"] | {"voxel_size": [0.5, 0.5, 0.25]}},
            "lidar.voxel_size give .* but camera.cell",
        ),
        ({"lidar": TINY_FUSION["lidar"] | {"voxel_size": [0.25, 0.25, 1]}}, "lidar.layers must be at least 25"),
        ({"lidar": TINY_FUSION["lidar"] | {"voxel_size": [0.001, 0.001, 0.25]}}, "too many"),
        ({"cameras": []}, "images and cameras go together"),
        ({"detection": None, "classes": [], "map": None}, "one of `detection`, `map` and `own_head`"),
        ({"classes": ["car"]}, "no_peak_test names an unknown class"),
        ({"classes": ["car"], "detection": TINY_ALTERNATIVE["detection"]}, "tasks must list"),
    ],
)
def test_contradictions_name_their_settings(changes, message):
    with pytest.raises(ConfigError, match=message):
        fusion_config(**changes)
