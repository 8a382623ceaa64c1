"""`bevperc run` over a folder of recordings."""

import fcntl
import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import BrokenExecutor, Future
from functools import partial

import numpy as np
import pytest
from PIL import Image

from bevperc import Engine
from bevperc.jobs.pool import deal
from bevperc.jobs.worker import Outcome, Task
from bevperc.results.folder import RunFolder
from bevperc.sources.file_scene import FileScene
from tests.helpers import contents, frames_for, loopback_only
from tests.sources.logs import edit_lines, read_lines, write_log

LOGS = ("a", "b é", "van/c")


@pytest.fixture
def fleet(v2_bundle, tmp_path):
    for seed, name in enumerate(LOGS):
        write_log(tmp_path / "fleet" / name, frames_for(v2_bundle, 4, seed))
    return tmp_path / "fleet"


@pytest.fixture
def run(bevperc, v2_bundle, fleet):
    return partial(bevperc, "run", v2_bundle, "--recording", fleet, "--device", "cpu", "--out")


def test_results_are_the_engines(bevperc, fusion_bundle, tmp_path):
    frames = frames_for(fusion_bundle, 2)
    write_log(tmp_path / "log", frames)
    edit_lines(tmp_path / "log", lambda lines: lines[1].update(id="../=é", images=lines[1]["images"] | {"back": None}))
    frames[1].cameras["back"] = None
    assert "back is None" in bevperc("run", fusion_bundle, "--recording", "log", "--out", "out", "--device", "cpu")
    first, line = read_lines(tmp_path / "out/scenes/log/results.jsonl")
    engine = Engine(fusion_bundle, device="cpu")
    expected = engine.run(frames[1])
    assert (first["id"], line["id"], line["warnings"]) == ("000000", "../=é", list(expected.warnings))
    assert [box["center"] for box in line["boxes"]] == expected.boxes.centers.tolist()
    assert [box["class"] for box in line["boxes"]] == [engine.classes[label] for label in expected.boxes.labels]
    saved = np.load(tmp_path / "out/scenes/log" / line["map"])
    np.testing.assert_array_equal(saved["probabilities"], expected.map.probabilities)


def test_thinning(run, tmp_path):
    run("all")
    scores = sorted(box["score"] for box in read_lines(tmp_path / "all/scenes/a/results.jsonl")[0]["boxes"])
    assert "3 frames of 2 scenes" in run("few", "--stride", 3, "--limit", 3, "--min-score", scores[-4])
    lines = read_lines(tmp_path / "few/scenes/a/results.jsonl")
    assert ([line["id"] for line in lines], len(lines[0]["boxes"])) == (["000000", "000003"], 4)


DAMAGE = {
    "line 1: Invalid JSON": lambda log: (log / "frames.jsonl").write_text("{"),
    "No such file": lambda log: [file.unlink() for file in log.glob("CAM_BACK é*")],
    "Cannot read the image": lambda log: [file.write_bytes(b"") for file in log.glob("CAM_BACK é*")],
    "Frame 000002: frame.cameras": lambda log: Image.new("RGB", (64, 64)).save(log / "CAM_BACK é 2.png"),
}


@pytest.mark.parametrize(("message", "damage"), DAMAGE.items(), ids=DAMAGE)
def test_a_damaged_log_is_reported_and_the_rest_go_on(run, fleet, tmp_path, message, damage):
    run("out")
    damage(fleet / "b é")
    assert message in run("out", status=2)
    state = json.loads((tmp_path / "out/run.json").read_text())
    assert (state["scenes"], list(state["failed"])) == (["a", "van/c"], ["b é"])
    assert sorted(path.name for path in (tmp_path / "out/scenes").iterdir()) == ["a", "van%2Fc"]


def test_only_what_changed_is_run_again(run, fleet, tmp_path):
    run("out")
    assert "3 of them finished before" in run("out")
    shutil.copy(fleet / "a/CAM_BACK é 0.png", fleet / "a/CAM_BACK é 1.png")
    (tmp_path / "out/scenes/b é/results.jsonl").write_text("")
    assert "1 of them finished before" in run("out")
    run("fresh")
    assert contents(tmp_path / "out/scenes") == contents(tmp_path / "fresh/scenes")


def test_another_runs_results_are_neither_mixed_in_nor_lost(bevperc, run, v3_bundle, tmp_path):
    run("out")
    before = contents(tmp_path / "out/scenes")
    write_log(tmp_path / "d", frames_for(v3_bundle, 1))
    bevperc("run", v3_bundle, "--recording", "d", "--out", "out", "--device", "cpu")
    assert [path.name for path in (tmp_path / "out/scenes").iterdir()] == ["d"]
    assert contents(tmp_path / "out/earlier/scenes") == before


def test_a_users_own_files_and_a_run_in_progress_are_left_alone(run, tmp_path):
    (tmp_path / "out/maps").mkdir(parents=True)
    assert "left alone" in run("out", status=2)
    (tmp_path / "out/maps").rmdir()
    with (tmp_path / "out/.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "Another run" in run("out", status=2)


@pytest.mark.parametrize("name", ["..", ".", "", "../a", "/a", "%2Fa"])
def test_a_scenes_name_is_never_a_path(tmp_path, name):
    assert RunFolder(tmp_path).scene(name).resolve().parent == tmp_path / "scenes"


def command_line(bundle, fleet, out, *more):
    return [sys.executable, "-m", "bevperc", "run", bundle, "--recording", fleet, "--device=cpu", "--out", out, *more]


def start(*arguments, **options):
    return subprocess.Popen(command_line(*arguments), **options)


@pytest.mark.long
def test_a_killed_run_resumes_to_the_same_bytes(run, v2_bundle, fleet, tmp_path):
    edit_lines(fleet / "b é", lambda lines: lines.extend(lines * 50))
    run("plain")
    process = start(v2_bundle, fleet, tmp_path / "killed")
    while not list(tmp_path.glob("killed/scenes/.b*")) and process.poll() is None:
        time.sleep(0.005)
    process.kill()
    assert process.wait() < 0
    assert "finished before" in run("killed")
    assert contents(tmp_path / "killed") == contents(tmp_path / "plain")


def test_two_workers_write_the_same_bytes(run, fleet, tmp_path):
    (fleet / "b é/frames.jsonl").write_text("{")
    run("plain", status=2)
    run("spread", "--workers", 2, status=2)
    assert contents(tmp_path / "spread") == contents(tmp_path / "plain")


def test_a_worker_that_dies_costs_one_scene():
    tasks = [Task(FileScene(name, [], None), None, "") for name in ("a", "fatal", "c")]
    started = []

    def submit(task):
        future, name = Future(), task.scene.name
        future.set_exception(BrokenExecutor()) if name == "fatal" else future.set_result(Outcome(name))
        return future

    outcomes = deal(iter(tasks), 1, lambda number: started.append(number) or submit, (BrokenExecutor,))
    assert [bool(outcome.error) for outcome in outcomes] == [False, True, False]
    assert started == [0, 0]


@pytest.mark.long
def test_workers_stop_when_the_run_is_killed(v2_bundle, fleet, tmp_path):
    edit_lines(fleet / "a", lambda lines: lines.extend(lines * 5000))
    process = start(v2_bundle, fleet, tmp_path / "out", "--workers", "1", stdout=subprocess.PIPE)
    while not list(tmp_path.glob("out/scenes/.a*")) and process.poll() is None:
        time.sleep(0.01)
    process.kill()
    process.communicate(timeout=60)  # The pipe closes only once every process that inherited it has gone.
    assert not (tmp_path / "out/scenes/a").exists()


RAY_CLUSTER = """
export RAY_USAGE_STATS_ENABLED=0 RAY_AUTH_MODE=token RAY_AUTH_TOKEN=only-for-this-test
"$1" -m ray.scripts.scripts start --head --include-dashboard=false --object-store-memory=134217728 --port=6399
"$@" --address 127.0.0.1:6399
"""


@pytest.mark.long
def test_a_ray_cluster_writes_the_same_bytes(run, v2_bundle, fleet, tmp_path):
    pytest.importorskip("ray")
    run("plain")
    command = command_line(v2_bundle, fleet, tmp_path / "spread", "--workers", "2")
    subprocess.run([*loopback_only(), "sh", "-ec", RAY_CLUSTER, "sh", *command], check=True)
    assert contents(tmp_path / "spread") == contents(tmp_path / "plain")


def test_ray_is_never_asked_to_start_a_cluster(run):
    assert "running Ray cluster" in run("out", "--workers", 2, "--address", "local", status=2)


def test_pictures_and_a_rerun_recording(run, tmp_path):
    pytest.importorskip("rerun")
    run("out", "--scene", "a", "--render", "--rerun")
    assert len(list((tmp_path / "out/scenes/a/pictures").glob("*.jpg"))) == 4
    assert Image.open(tmp_path / "out/scenes/a/pictures/animation.webp").n_frames == 4
    assert (tmp_path / "out/scenes/a/scene.rrd").read_bytes().startswith(b"RRF")


def test_nvjpeg_is_refused_without_a_gpu_and_the_choice_is_recorded(run, tmp_path):
    assert "none is in use" in run("out", "--nvjpeg", status=2)
    assert not (tmp_path / "out").exists()
    run("out", "--limit", 1)
    assert json.loads((tmp_path / "out/run.json").read_text())["settings"]["nvjpeg"] is False
