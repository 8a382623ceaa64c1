"""The manual's example, installed as a package of someone else's."""

import json

import numpy as np
import pytest

from bevperc import Engine
from bevperc.models import FAMILIES
from tests.helpers import ROOT, frames_for
from tests.test_manual import blocks

PAGE = ROOT / "docs/adding-a-family.md"


@pytest.fixture
def installed(tmp_path, monkeypatch):
    (site := tmp_path / "site/toy-1.dist-info").mkdir(parents=True)
    (site / "METADATA").write_text("Name: toy\nVersion: 1\n")
    (site / "entry_points.txt").write_text(
        blocks(PAGE, "toml")[0].replace("project.entry-points.", "").replace('"', "")
    )
    (site.parent / "toy.py").write_text(blocks(PAGE, "python")[0])
    monkeypatch.syspath_prepend(site.parent)
    yield
    del FAMILIES["toy"]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_it_is_exported_verified_and_run(installed, bevperc, demo, tmp_path, precision):
    (tmp_path / "toy.yaml").write_text("model: toy")
    bevperc("export", "--config", "toy.yaml", "--random-weights", "--precision", precision, "--out", "toy")
    assert "Every stage agrees" in bevperc("verify", "toy", "--device", "cpu")
    bevperc("run", "toy", "--recording", demo / "drive", "--out", "results", "--device", "cpu", "--render")
    lines = (tmp_path / "results/scenes/drive/results.jsonl").read_text().splitlines()
    assert [json.loads(line)["map"] for line in lines] == [f"maps/{index:06}.npz" for index in range(8)]

    engine, (frame,) = Engine("toy", "torch", device="cpu"), frames_for(tmp_path / "toy", 1)
    first, second = (engine.run(frame).map.probabilities for _ in range(2))
    engine.reset()
    assert np.abs(first - second).max() > 1e-4
    np.testing.assert_array_equal(engine.run(frame).map.probabilities, first)
