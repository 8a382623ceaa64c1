from importlib import resources

import pytest

from bevperc.config import load_config, presets
from bevperc.errors import ConfigError

TEXT = (resources.files("bevperc_presets") / "sparse4d-v3-r50.yaml").read_text()


def test_presets():
    assert presets() == ["sparse4d-demo", "sparse4d-v2-r50", "sparse4d-v3-r50"]
    assert [load_config(name).version for name in presets()] == [3, 2, 3]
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
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        load_config(tmp_path / "a.yaml")
