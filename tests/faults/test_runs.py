"""What `run`, `export` and `eval` must never lose or hide."""

import json
import os
import shutil
import subprocess
import sys
import time
from functools import partial

import pytest
import yaml

from bevperc import __version__
from bevperc.bundle import Bundle, writing_bundle
from tests.helpers import contents, frames_for
from tests.sources.logs import edit_lines, write_log


@pytest.fixture
def fleet(v2_bundle, tmp_path):
    for seed, name in enumerate("abcd"):
        write_log(tmp_path / "fleet" / name, frames_for(v2_bundle, 3, seed))
    return tmp_path / "fleet"


@pytest.fixture
def run(bevperc, v2_bundle, fleet):
    return partial(bevperc, "run", v2_bundle, "--recording", fleet, "--device", "cpu", "--out")


def frame_counts(folder):
    return sorted(len(file.read_text().splitlines()) for file in folder.rglob("a/results.jsonl"))


def test_finished_results_and_a_users_files_are_deleted_only_when_asked(run, tmp_path):
    run("out")
    (tmp_path / "out/scenes/a/notes.txt").write_text("mine")
    (tmp_path / "out/.draft.partial").write_text("mine")
    run("out", "--limit", 1)
    run("out", "--limit", 2)
    assert frame_counts(tmp_path / "out") == [1, 2, 3]
    run("out", "--overwrite")
    assert frame_counts(tmp_path / "out") == [1, 3, 3]
    assert list(contents(tmp_path / "out").values()).count(b"mine") == 2


def test_logs_of_one_name_from_three_days_are_all_kept(bevperc, v2_bundle, fleet, tmp_path):
    for day in "abc":
        shutil.copytree(fleet / day, tmp_path / day / "drive")
        bevperc("run", v2_bundle, "--recording", f"{day}/drive", "--out", "out", "--device", "cpu")
    assert len({file.read_text() for file in (tmp_path / "out").rglob("results.jsonl")}) == 3
    assert "Passed" in bevperc("eval", "out/earlier/2", "--against", "out/earlier/2")


def test_running_again_piles_nothing_up(bevperc, v3_bundle, dataroot, tmp_path):
    for _ in range(2):
        bevperc("run", v3_bundle, "--nuscenes", dataroot, "--out", "out", "--device", "cpu")
    assert not (tmp_path / "out/earlier").exists()


def test_a_default_out_never_replaces_another_model(bevperc, v2_bundle, tmp_path):
    shutil.copytree(v2_bundle, tmp_path / "engines/configs")
    settings = Bundle(v2_bundle).manifest.config.model_dump(mode="json")
    (tmp_path / "configs.yaml").write_text(yaml.safe_dump(settings | {"classes": ["a", "b", "c"]}))
    assert "holds another model" in bevperc("export", "--config", "configs.yaml", "--random-weights", status=2)
    assert contents(tmp_path / "engines/configs") == contents(v2_bundle)


@pytest.mark.long
def test_fp16_that_ran_in_fp32_is_not_taken_for_a_test_of_fp16(bevperc, run, fleet, v2_bundle, tmp_path):
    shutil.copytree(v2_bundle, tmp_path / "engines/configs")
    (tmp_path / "configs.yaml").write_text(yaml.safe_dump(Bundle(v2_bundle).manifest.config.model_dump(mode="json")))
    bevperc("export", "--config", "configs.yaml", "--random-weights", "--precision", "fp16")  # The same model.
    bevperc("run", "engines/configs", "--recording", fleet, "--out", "half", "--device", "cpu")
    run("full")
    printed = bevperc("eval", "half", "--against", "full")
    assert "does not test the bundle's fp16" in printed and "Both sides were computed in fp32" in printed
    assert json.loads((tmp_path / "half/run.json").read_text())["arithmetic"] == "fp32"


def test_scenes_that_failed_in_both_runs_fail_the_comparison(bevperc, run, fleet):
    for name in "bcd":
        (fleet / name / "frames.jsonl").write_text("{")
    run("one", status=2)
    run("two", status=2)
    printed = bevperc("eval", "one", "--against", "two", status=1)
    assert "Failed" in printed and "not compared: b, c, d" in printed


def test_every_kind_of_warning_is_counted_stored_and_shown(bevperc, fusion_bundle, tmp_path):
    def spoil(lines):
        for line in lines:
            line["images"]["back"] = None
        lines[7].update(points=None)
        lines[8]["timestamp"] += 50

    edit_lines(write_log(tmp_path / "log", frames_for(fusion_bundle, 9), ("x", "y", "z", "intensity", "t")), spoil)
    edit_lines(tmp_path / "log", lambda lines: [line.update(points="0.bin") for line in lines if line["points"]])
    (tmp_path / "log/0.bin").write_bytes((tmp_path / "log/0.bin").read_bytes()[:200])
    command = "run", fusion_bundle, "--recording", "log", "--out", "out", "--device", "cpu"
    expected = {"masked_camera": 9, "no_points": 1, "sweeps_reset": 1}
    for printed in (bevperc(*command), bevperc(*command), bevperc("eval", "out", "--against", "out")):
        assert all(kind in printed for kind in expected)
    assert json.loads((tmp_path / "out/run.json").read_text())["warnings"] == {"log": expected}


def test_odd_logs_are_reported_and_the_rest_go_on(run, fleet, tmp_path):
    (fleet / "b").rename(fleet / os.fsdecode("café".encode("latin-1")))
    (deep := fleet / ("x" * 130) / ("y" * 130)).parent.mkdir()
    (fleet / "c").rename(deep)
    edit_lines(shutil.copytree(fleet / "d", fleet / "nul"), lambda lines: lines[0]["images"].update(CAM_BACK="a\0.png"))
    (fleet / "link").symlink_to(tmp_path / "unmounted")
    run("out", status=2)
    state = json.loads((tmp_path / "out/run.json").read_text())
    assert (state["scenes"], [name[:7] for name in state["failed"]]) == (
        ["a", "d"],
        ["caf\\xe9", "link", "nul", "x" * 7],
    )


def test_escape_codes_reach_the_terminal_as_text(bevperc, run, fleet):
    edit_lines(fleet / "a", lambda lines: lines[0].update(id="\x1b]0;x\x07", images=dict.fromkeys(lines[0]["images"])))
    (fleet / "a").rename(fleet / "\x1b[2J\x9b")
    printed = run("out") + bevperc("eval", "out", "--against", "out")
    assert "\\x1b[2J\\x9b, frame \\x1b]0;x\\x07" in printed
    assert not {"\x1b", "\x07", "\x9b"} & set(printed)


def test_deleted_pictures_are_drawn_again_and_eval_needs_none(bevperc, run, tmp_path):
    run("out", "--scene", "a", "--render")
    shutil.rmtree(tmp_path / "out/scenes/a/pictures")
    bevperc("eval", "out", "--against", "out")
    run("out", "--scene", "a", "--render")
    assert len(list((tmp_path / "out/scenes/a/pictures").iterdir())) == 4


def test_rerun_on_a_full_disk(run, monkeypatch):
    rerun = pytest.importorskip("rerun")
    save = rerun.RecordingStream.save
    monkeypatch.setattr(rerun.RecordingStream, "save", lambda stream, path: save(stream, "/dev/full"))
    assert "Rerun cannot write" in run("out", "--scene", "a", "--rerun", status=2)


def test_the_next_export_removes_what_a_killed_one_left_and_spares_one_under_way(tmp_path):
    command = [sys.executable, "-m", "bevperc", "export", "--config", "sparse4d-demo", "--out", tmp_path / "killed"]
    process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
    while not list(tmp_path.glob(".killed*/*")) and process.poll() is None:
        time.sleep(0.01)
    process.kill()
    assert process.wait() < 0
    with writing_bundle(tmp_path / "slow") as under_way, writing_bundle(tmp_path / "quick"):
        assert not list(tmp_path.glob(".killed*"))
        assert under_way.exists()


def test_the_version(bevperc):
    assert bevperc("--version") == f"bevperc {__version__}\n"
