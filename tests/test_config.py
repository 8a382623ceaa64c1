from importlib import resources

import pytest

from bevperc.config import load_config, presets
from bevperc.errors import ConfigError
from tests.helpers import TINY_ALTERNATIVE, TINY_FUSION, fusion_config

TEXT = (resources.files("bevperc_presets") / "sparse4d-v3-r50.yaml").read_text()


def test_presets():
    assert [load_config(name).model for name in presets()] == ["bevfusion"] * 9 + ["sparse4d"] * 3
    large = load_config("bevfusion-multitask-600")
    assert (large.bev_shape, large.map.shape, large.checkpoint) == ((540, 540), (600, 600), None)
    assert load_config("sparse4d-v3-r50").checkpoint.endswith("/sparse4dv3_r50.pth")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    file = tmp_path / "mon modèle.yaml"
    file.write_text(TEXT + "confidence_decay: 6e-1\n", encoding=encoding, newline="\r\n")
    assert load_config(file) == load_config("sparse4d-v3-r50")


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
        ("model: pointpillars", "one of sparse4d, bevfusion"),
    ],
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
        ({"lidar": TINY_FUSION["lidar"] | {"voxel_size": [0.25, 0.25, 1]}}, "at least 24 along z"),
        ({"lidar": TINY_FUSION["lidar"] | {"voxel_size": [0.001, 0.001, 0.25]}}, "too many"),
        ({"cameras": []}, "camera, images and cameras go together"),
        ({"detection": None, "classes": [], "map": None}, "`detection`, `map` or both"),
        ({"classes": ["car"]}, "no_peak_test names an unknown class"),
        ({"classes": ["car"], "detection": TINY_ALTERNATIVE["detection"]}, "tasks must list"),
    ],
)
def test_contradictions_name_their_settings(changes, message):
    with pytest.raises(ConfigError, match=message):
        fusion_config(**changes)
