import errno
import json
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from bevperc import Engine, files
from bevperc.bundle import CHECKSUM, manifest_checksum, writing_bundle
from bevperc.errors import BundleError
from tests.helpers import contents, frames_for


def edit_manifest(folder, change, resealed=True):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    if resealed:
        del manifest[CHECKSUM]
        manifest[CHECKSUM] = manifest_checksum(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


DAMAGE = {
    "decoder.onnx is truncated": lambda b: (b / "decoder.onnx").write_bytes((b / "decoder.onnx").read_bytes()[:-1]),
    "decoder.onnx is missing": lambda b: (b / "decoder.onnx").unlink(),
    "weights.safetensors is truncated": lambda b: (b / "weights.safetensors").write_bytes(b""),
    "decoder.onnx is truncated or altered": lambda b: shutil.copy(b / "image_encoder.onnx", b / "decoder.onnx"),
    "has been altered": lambda b: edit_manifest(b, lambda m: m["config"]["classes"].reverse(), resealed=False),
    "not a bundle": lambda b: (b / "manifest.json").unlink(),
    "manifest.json is damaged": lambda b: (b / "manifest.json").write_text("{"),
    "Upgrade bevperc": lambda b: edit_manifest(b, lambda m: m.update(format_version=3, novelty=1)),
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


def test_a_full_disk_is_named_and_leaves_the_old_bundle_whole(bundle_copy):
    before = contents(bundle_copy.parent)
    with pytest.raises(BundleError, match=r"No space left.* unchanged"), writing_bundle(bundle_copy) as new:
        (new / "half").touch()
        raise OSError(errno.ENOSPC, "No space left on device")
    assert contents(bundle_copy.parent) == before


@pytest.mark.parametrize("fails", [False, True])
def test_where_folders_cannot_be_exchanged_a_failed_swap_is_undone(bundle_copy, monkeypatch, fails):
    def rename(path, to, real=Path.rename):
        return 1 / 0 if fails and path == new and not to.exists() else real(path, to)

    before = contents(bundle_copy.parent)
    monkeypatch.setattr(files, "RENAME_EXCHANGE", -1)
    monkeypatch.setattr(Path, "rename", rename)
    with suppress(ZeroDivisionError), writing_bundle(bundle_copy) as new:
        (new / "new").write_bytes(b"1")
    assert contents(bundle_copy.parent) == (before if fails else {"bundle": False, "bundle/new": b"1"})


def test_of_concurrent_exports_the_last_to_finish_stands_whole(v2_bundle, v3_bundle, tmp_path):
    with writing_bundle(tmp_path / "out") as slow:
        shutil.copytree(v2_bundle, slow, dirs_exist_ok=True)
        with writing_bundle(tmp_path / "out") as quick:
            shutil.copytree(v3_bundle, quick, dirs_exist_ok=True)
    assert contents(tmp_path / "out") == contents(v2_bundle)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize("backend", ["onnxruntime", "torch"])
def test_a_read_only_bundle_with_windows_line_endings_runs(bundle_copy, backend):
    manifest = bundle_copy / "manifest.json"
    manifest.write_bytes(manifest.read_bytes().replace(b"\n", b"\r\n"))
    before = contents(bundle_copy)
    for path in (*bundle_copy.iterdir(), bundle_copy):
        path.chmod(0o555)
    assert len(Engine(bundle_copy, backend, device="cpu").run(frames_for(bundle_copy, 1)[0]).boxes) == 9
    assert contents(bundle_copy) == before  # The superuser could have written all the same.


def test_another_programs_manifest_does_not_make_a_bundle(tmp_path):
    (tmp_path / "manifest.json").write_text('{"format_version": 1, "checksums": {"weights.safetensors": "0"}}')
    (tmp_path / "weights.safetensors").touch()
    with pytest.raises(BundleError, match="another --out"), writing_bundle(tmp_path):
        pass


@pytest.mark.parametrize("target", [".", "bundle", "bundle/notes.txt"])
def test_a_users_files_are_never_replaced(bundle_copy, target):
    (bundle_copy / "notes.txt").write_text("mine")
    before = contents(bundle_copy.parent)
    with pytest.raises(BundleError, match="another --out"), writing_bundle(bundle_copy.parent / target):
        pass
    assert contents(bundle_copy.parent) == before
