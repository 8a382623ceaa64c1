import json
from pathlib import Path

import pytest

from bevperc import Engine
from bevperc.bundle import writing_bundle
from bevperc.errors import BundleError


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


DAMAGE = {
    "decoder.onnx is truncated": lambda b: (b / "decoder.onnx").write_bytes((b / "decoder.onnx").read_bytes()[:-1]),
    "decoder.onnx is missing": lambda b: (b / "decoder.onnx").unlink(),
    "not a bundle": lambda b: (b / "manifest.json").unlink(),
    "manifest.json is damaged": lambda b: (b / "manifest.json").write_text("{"),
    "Upgrade bevperc": lambda b: edit_manifest(b, lambda m: m.update(format_version=2, novelty=1)),
    "not the graph": lambda b: edit_manifest(b, lambda m: m["stages"][1]["outputs"]["scores"].update(shape=[1])),
    "config does not fit": lambda b: edit_manifest(b, lambda m: m["config"]["cameras"].pop()),
}


@pytest.mark.parametrize(("message", "damage"), DAMAGE.items(), ids=DAMAGE)
def test_damage_is_refused(bundle_copy, message, damage):
    damage(bundle_copy)
    with pytest.raises(BundleError, match=message):
        Engine(bundle_copy, "onnxruntime", device="cpu")


def test_a_finished_write_replaces_the_old_bundle_even_a_damaged_one(bundle_copy):
    edit_manifest(bundle_copy, lambda manifest: manifest.pop("stages"))
    with writing_bundle(bundle_copy) as new:
        (new / "new").write_bytes(b"1")
        assert (bundle_copy / "decoder.onnx").exists()
    assert contents(bundle_copy.parent) == {"bundle": False, "bundle/new": b"1"}


def test_an_interrupted_write_leaves_the_old_bundle_whole(bundle_copy):
    before = contents(bundle_copy.parent)
    with pytest.raises(KeyboardInterrupt), writing_bundle(bundle_copy) as new:
        (new / "half").touch()
        raise KeyboardInterrupt
    assert contents(bundle_copy.parent) == before


def test_a_failed_swap_puts_the_old_bundle_back(bundle_copy, monkeypatch):
    before, rename = contents(bundle_copy.parent), Path.rename
    with pytest.raises(ZeroDivisionError), writing_bundle(bundle_copy) as new:
        monkeypatch.setattr(Path, "rename", lambda self, to: 1 / 0 if self == new else rename(self, to))
    assert contents(bundle_copy.parent) == before


@pytest.mark.parametrize("target", [".", "bundle", "bundle/notes.txt"])
def test_a_users_files_are_never_replaced(bundle_copy, target):
    (bundle_copy / "notes.txt").write_text("mine")
    before = contents(bundle_copy.parent)
    with pytest.raises(BundleError, match="another --out"), writing_bundle(bundle_copy.parent / target):
        pass
    assert contents(bundle_copy.parent) == before
