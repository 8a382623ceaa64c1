"""The public training configs in the shared folder, each taken as far as its refusal leads."""

import os
import re
from pathlib import Path

import pytest

from bevperc.config.fields import look_up
from bevperc.config.files import read_chain
from bevperc.errors import ConfigError
from bevperc.models.loading import load_config

pytestmark = pytest.mark.conformance

# What a user would know of their own model. Any value will do here.
ANSWERS = {
    "cameras": "[front]",
    "source_size": "[1200, 1920]",
    "input_size": "[512, 1408]",
    "bottom_margin": "0",
    "mean": "[124, 116, 104]",
    "std": "[58, 57, 57]",
    "columns": "[x, y, z, intensity]",
    "sweeps": "0",
    "box_convention": "{origin: center, sizes: lwh, yaw: cw_from_x}",
    "no_peak_test": "[]",
}
TRUE_REASONS = {
    "01": "radar branch",
    "15": "YOLOv8CSPDarknet",
    "16": "sparse_shape gives [1500, 1500]",
    "26": "Sparse4D v1",
    "28": "SparseDrive",
    "35": "PointPillarsEncoderWithConv4x",
    "37": "out_indices is [2, 3]",
    "38": "nms_type is ['circle'",
}


def follow_refusal(file, folder):
    """The config, and how many lines its `extends` file has."""
    try:
        return load_config(file), 0
    except ConfigError as error:
        if not (start := re.search(r"^extends: .*", str(error), re.MULTILINE | re.DOTALL)):
            raise
    count = re.findall(r"\bnum_cl(?:s|asses)\W+(\d+)", file.read_text())
    answers = ANSWERS | {"classes": str([f"class {n}" for n in range(int(count[0]) if count else 0)])}
    text = re.sub(r"(\w+): FILL_IN", lambda match: f"{match[1]}: {answers[match[1]]}", start[0])
    (folder / "mine.yaml").write_text(text)
    return load_config(folder / "mine.yaml"), len(text.splitlines())


def values_of(key, settings):
    """Every value of that name, in the parts that inference reads."""
    items = (
        settings.items() if isinstance(settings, dict) else enumerate(settings) if isinstance(settings, list) else ()
    )
    for name, value in items:
        yield from [value] if name == key else () if name == "train_cfg" else values_of(key, value)


@pytest.mark.parametrize("number", [f"{n:02}" for n in range(1, 45)])
def test_it_loads_as_written_or_is_refused_for_its_true_reason(number, tmp_path):
    (file,) = Path(os.environ["BEVPERC_SHARED"], "configs").resolve().glob(f"{number}.*")
    if number in TRUE_REASONS:
        with pytest.raises(ConfigError, match=re.escape(TRUE_REASONS[number])):
            follow_refusal(file, tmp_path)
        return
    config, lines = follow_refusal(file, tmp_path)
    assert lines <= 15
    root, ours = read_chain(file).root, config.model_dump(mode="json")
    theirs = [root["model"], look_up(root, "data.test"), look_up(root, "test_dataloader.dataset")]
    pairs = {
        "images.input_size": "final_dim",
        "lidar.voxel_size": "voxel_size",
        "lidar.points_per_voxel": "max_num_points",
        "points.sweeps": "sweeps_num",
        "camera.downsample": "downsample",
        "detection.peak_window": "nms_kernel_size",
        "map.classes": "classes",
        "instances": "num_anchor",
        "trained_cameras": "num_cams",
    }
    for setting, key in pairs.items():
        stated = list(values_of(key, theirs))
        assert (
            look_up(ours, setting) in (None, *stated) or not stated or (setting == "points.sweeps" and not config.cloud)
        )
