"""`bevperc eval`."""

import json
from functools import partial

import numpy as np
import pytest

from bevperc import Map
from bevperc.datasets import NuScenes
from bevperc.evaluation.devkit import true_map
from bevperc.results.submission import to_records
from bevperc.sources.nuscenes import Keyframe
from bevperc.sources.records import Box, to_boxes, write_arrays
from tests.helpers import TINY_FUSION, frames_for
from tests.sources.dataroot import annotate, write_city
from tests.sources.logs import edit_lines, read_lines, write_log


@pytest.fixture
def evaluate(bevperc, tmp_path):
    def figures(*arguments, status=0):
        printed = bevperc("eval", *arguments, "--json", "figures.json", status=status)
        return printed if status == 2 else json.loads((tmp_path / "figures.json").read_text())

    return figures


@pytest.fixture
def run_log(bevperc, fusion_bundle, tmp_path):
    write_log(tmp_path / "log", frames_for(fusion_bundle, 3))
    return partial(bevperc, "run", fusion_bundle, "--recording", "log", "--device", "cpu", "--out")


@pytest.fixture
def submitted(bevperc, v3_bundle, dataroot, tmp_path):
    bevperc("run", v3_bundle, "--nuscenes", dataroot, "--out", "out", "--device", "cpu")
    return {task: json.loads((tmp_path / f"out/{task}.json").read_text()) for task in ("detection", "tracking")}


def test_a_labelled_recording(evaluate, run_log, tmp_path):
    run_log("out")
    assert "has `labels`" in evaluate("out", "--recording", "log", status=2)
    line = read_lines(tmp_path / "out/scenes/log/results.jsonl")[1]
    raised = [box | {"center": np.add(box["center"], [0, 0, 9]).tolist()} for box in line["boxes"]]
    edit_lines(tmp_path / "log", lambda lines: lines[1].update(labels=raised, map=f"../out/scenes/log/{line['map']}"))
    figures = evaluate("out", "--recording", "log")
    assert (figures["detection"]["mAP"], figures["map"]["mIoU"]) == pytest.approx((1, 1))
    assert "has 1 frames that" in evaluate("out", "--recording", "log", "--limit", 2, status=2)


def test_errors_and_a_range_limit(evaluate, run_log, tmp_path):
    run_log("out", "--track")
    boxes = read_lines(tmp_path / "out/scenes/log/results.jsonl")[1]["boxes"]
    changes = {"center": [0.03, 0.04, 0], "yaw": -0.25, "velocity": [0, 2]}
    labels = [box | {key: np.add(box[key], change).tolist() for key, change in changes.items()} for box in boxes]
    labels = [box | {"size": np.multiply(box["size"], [2, 1, 1]).tolist()} for box in labels]
    edit_lines(tmp_path / "log", lambda lines: lines[1].update(labels=[*labels, labels[0] | {"center": [900, 0, 0]}]))
    figures = evaluate("out", "--recording", "log", "--min-score", 0)
    errors = [figures["errors"][key] for key in ("position m", "size 1-IoU", "yaw rad", "velocity m/s")]
    assert errors == pytest.approx([0.05, 0.5, 0.25, 2])
    assert (
        figures["detection"]["mAP"]
        < 1
        == pytest.approx(evaluate("out", "--recording", "log", "--max-range", 500)["detection"]["mAP"])
    )


def test_a_recordings_run_against_a_submission_by_frame_ids(evaluate, run_log, tmp_path):
    run_log("out")
    submission = {}
    for line in read_lines(tmp_path / "out/scenes/log/results.jsonl"):
        boxes = to_boxes([Box.model_validate(box) for box in line["boxes"]], classes := TINY_FUSION["classes"])
        records = to_records(Keyframe(line["id"], "log", np.eye(4), np.array(line["pose"])), boxes, classes)
        submission[line["id"]] = records["detection"]
    (tmp_path / "theirs.json").write_text(json.dumps({"results": submission}))
    assert evaluate("out", "--against", "theirs.json")["detection"]["agreement"] == 1
    (tmp_path / "theirs.json").write_text(json.dumps({"results": submission | {"000001": submission["000002"]}}))
    assert evaluate("theirs.json", "--against", "out", status=1)["detection"]["agreement"] < 0.7


def test_two_backends_agree_and_a_dead_lidar_does_not(evaluate, run_log, tmp_path):
    run_log("ours")
    run_log("torch", "--backend", "torch")
    figures = evaluate("ours", "--against", "torch")
    assert (figures["passed"], figures["boxes"]["agreement"], figures["boxes"]["boxes"]) == (True, 1, 36)
    for scan in (tmp_path / "log").glob("*.bin"):
        scan.write_bytes(b"")
    run_log("dead")
    assert not evaluate("dead", "--against", "ours", status=1)["passed"]
    run_log("short", "--limit", 2)
    assert "ours has 1 frames of log that short lacks" in evaluate("short", "--against", "ours", status=2)


def test_against_a_submission_from_training(evaluate, submitted, tmp_path):
    assert evaluate("out", "--against", "out/tracking.json")["tracking"]["id switches"] == 0
    theirs = submitted["detection"]
    for box in (box for boxes in theirs["results"].values() for box in boxes):
        box["translation"][2] += box["size"][2] / 2
        box["rotation"] = [-value for value in box["rotation"]]
    (file := tmp_path / "résultats nusc.json").write_text(json.dumps(theirs, indent=1), "utf-8-sig", newline="\r\n")
    figures = evaluate("out", "--against", file)["detection"]
    assert figures["agreement"] == 1
    assert sum(row["boxes"] for row in figures["ranges"].values()) == figures["boxes"]
    assert "Lower --min-score" in evaluate("out", "--against", file, "--min-score", 1, status=2)
    del theirs["results"]["sample-1"]
    file.write_text(json.dumps(theirs))
    assert "such as sample-1" in evaluate("out", "--against", file, status=2)


def test_the_devkits_metrics(evaluate, dataroot, tmp_path):
    pytest.importorskip("motmetrics")
    truth = annotate(dataroot)
    for task in ("detection", "tracking"):
        boxes = {token: [box | {f"{task}_name": "car", f"{task}_score": 0.9}] for token, box in truth.items()}
        (tmp_path / f"{task}.json").write_text(json.dumps({"results": boxes}))
    figures = evaluate(".", "--nuscenes", dataroot)
    assert (figures["detection"]["classes"]["car"]["AP"], figures["detection"]["mAP"]) == pytest.approx((1, 0.1))
    assert (figures["tracking"]["AMOTA"], figures["tracking"]["classes"]["bus"]["AMOTA"]) == (1, None)
    assert "has 2 samples that" in evaluate(".", "--nuscenes", dataroot, "--scene", "scene-0103", status=2)
    (tmp_path / "detection.json").write_text(json.dumps({"results": {token: [] for token in truth}}))
    assert evaluate("detection.json", "--nuscenes", dataroot)["detection"]["NDS"] == 0


def test_nuscenes_map_on_an_off_centre_grid(evaluate, dataroot, frames, tmp_path):
    grid = Map(np.zeros((2, 40, 60), np.float32), ("drivable_area", "divider"), (-5, 0), 0.5)
    grid.probabilities[0, 14:31, 10:51] = 1  # The devkit rounds corners to cells, and fills both ends.
    write_arrays(tmp_path / "maps/sample-0.npz", vars(grid))
    source = ".", "--nuscenes", dataroot, "--limit", 1
    assert "map expansion" in evaluate(*source, status=2)
    corners = np.array([[2, 5, 0, 1], [10, 5, 0, 1], [10, 25, 0, 1], [2, 25, 0, 1]]) @ frames[0].pose.T
    write_city(dataroot, corners[:, :2])
    assert evaluate(*source)["map"]["classes"]["drivable_area"]["IoU"] == 1
    assert true_map(NuScenes(dataroot), "sample-0", grid).probabilities[1, 14:31, 10].all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["."], "Give either"),
        (["absent", "--against", "."], "does not exist"),
        (["a.json", "--against", "a.json"], "not a nuScenes submission"),
        ([".", "--against", "."], "do not both hold"),
    ],
)
def test_mistakes_are_named(evaluate, tmp_path, arguments, message):
    (tmp_path / "a.json").write_text("[1]")
    assert message in evaluate(*arguments, status=2)
