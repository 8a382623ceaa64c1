import argparse
import os
from pathlib import Path

import numpy as np
import pytest
import torch

from bevperc.errors import CheckpointError
from bevperc.export.checkpoint import read_checkpoint
from bevperc.models import create_model
from bevperc.models.weights import load_stages, random_weights
from tests.helpers import sparse4d_config

MODEL = create_model(sparse4d_config())
WEIGHTS = random_weights(MODEL, seed=3)
FIX_SCALE = "head.layers.7.kps_generator.fix_scale"


@pytest.fixture
def load(tmp_path):
    def through_a_file(content, model=MODEL, **options):
        torch.save(content, tmp_path / "model.pth", **options)
        return load_stages(model, model.adapt_checkpoint(read_checkpoint(str(tmp_path / "model.pth")).weights))

    return through_a_file


TRAINING_ONLY = [
    "depth_branch.depth_layers.0.weight",
    "img_backbone.bn1.num_batches_tracked",
    "head.instance_bank.anchor_handler.fix_scale",
    "head.layers.10.cls_layers.0.weight",
    "head.layers.3.quality_layers.6.bias",
]
FORMS = {
    "bare": WEIGHTS,
    "distributed": {"state_dict": {f"module.{key}": value for key, value in WEIGHTS.items()}},
    "training": {
        "state_dict": WEIGHTS | dict.fromkeys(TRAINING_ONLY, torch.zeros(1)),
        "meta": {"eta": np.float64(3), "losses": np.arange(3.0), "options": argparse.Namespace(seed=1)},
    },
    "double": {key: value.double() for key, value in WEIGHTS.items()},
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_forms_that_training_saves(load, content):
    assert torch.equal(load(content)["decoder"].layers[1].ffn.contract.weight, WEIGHTS["head.layers.8.layers.1.weight"])


def test_fixed_points_come_from_the_checkpoint_when_it_has_them(load):
    assert load(WEIGHTS | {FIX_SCALE: torch.ones(7, 3)})["decoder"].layers[1].aggregation.fix_scale.eq(1).all()
    without = {key: value for key, value in WEIGHTS.items() if key != FIX_SCALE}
    assert load(without)["decoder"].layers[1].aggregation.fix_scale[1].tolist() == pytest.approx([0.45, 0, 0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({k: v for k, v in WEIGHTS.items() if k != "img_backbone.bn1.bias"}, r"missing \(1\): img_backbone.bn1.bias"),
        (WEIGHTS | {"head.layers.99.weight": torch.ones(1)}, r"unknown \(1\): head.layers.99.weight"),
        (
            WEIGHTS | {"head.instance_bank.anchor": torch.ones(5, 11)},
            r"anchor is \[5, 11\], not \[96, 11\]\n.* trained: instances",
        ),
        (WEIGHTS | {FIX_SCALE: torch.full((7, 3), torch.nan)}, f"NaN or infinite .*{FIX_SCALE}"),
        ({k: v for k, v in WEIGHTS.items() if "fc_before" not in k}, "v2 checkpoint, but the config is for v3"),
        ({"model": WEIGHTS}, "no state dict"),
        ([1, 2], "no state dict"),
    ],
)
def test_a_misfit_names_its_cause(load, content, message):
    with pytest.raises(CheckpointError, match=message):
        load(content)


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_pickled_code_never_runs(load, tmp_path):
    marker = tmp_path / "ran"
    assert load({"state_dict": WEIGHTS, "meta": Calls(open, str(marker), "w")})
    with pytest.raises(CheckpointError, match="read safely"):
        load({"state_dict": WEIGHTS, "meta": Calls(os.mkdir, str(marker))})
    with pytest.raises(CheckpointError, match="read safely"):
        load({"state_dict": WEIGHTS, "meta": Calls(open, str(marker), "w")}, _use_new_zipfile_serialization=False)
    assert not marker.exists()


def test_truncated_and_absent_files(load, tmp_path):
    load(WEIGHTS)
    file = Path(tmp_path / "model.pth")
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(CheckpointError, match="truncated"):
        read_checkpoint(str(file))
    with pytest.raises(CheckpointError, match="not a file"):
        read_checkpoint(str(tmp_path / "absent.pth"))
