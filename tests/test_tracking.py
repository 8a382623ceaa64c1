from dataclasses import replace

import numpy as np
import pytest

from bevperc import Boxes, Engine
from bevperc.demo import drive
from bevperc.evaluation.track_scores import TrackScores
from bevperc.sensors.continuity import Moment
from bevperc.tracking import Tracker
from tests.helpers import assert_identical, frames_for


def cars(*rows):
    """Each as x, y and a score."""
    x, y, scores = np.array(rows, float).reshape(-1, 3).T
    return Boxes(np.column_stack([x, y, 0 * x]), np.ones((len(x), 3)), 0 * x, None, scores, np.zeros(len(x), int))


def follow(frames, seconds=0.1):
    tracker = Tracker(sees_motion=False)
    return [tracker.update(boxes, Moment(0, np.eye(4)), seconds) for boxes in frames]


@pytest.mark.parametrize("seconds", [0.05, 0.5])
def test_cars_that_pass_each_other_keep_their_ids(seconds):
    frames = [cars((12 * when, 0, 0.9), (30 - 12 * when, 3, 0.8)) for when in np.arange(0, 3, seconds)]
    assert {tuple(boxes.track_ids) for boxes in follow(frames, seconds)} == {(0, 1)}


def test_a_weak_box_carries_a_track_on_and_starts_none():
    strong, weak, hidden = cars((0, 0, 0.9), (20, 0, 0.2)), cars((0, 0, 0.15), (20, 0, 0.2)), cars()
    first, second, *_, back = follow([strong, weak, *[hidden] * 5, strong])
    assert [each.confirmed.tolist() for each in (first, second, back)] == [[True, False]] * 3
    assert [each.track_ids.tolist() for each in (first, second, back)] == [[0, 1], [0, 2], [0, 3]]
    assert follow([strong, *[hidden] * 12, strong])[-1].track_ids.tolist() == [2, 3]


def test_the_demo_keeps_its_ids(demo):
    scores = TrackScores()
    with Engine(demo / "bevfusion-demo", device="cpu", track=True) as engine:
        for frame, truth in drive(21, 25):
            scores.add(frame.scene, engine.run(frame).boxes, truth.boxes)
    assert scores.figures()["ids kept"] >= 0.95
    assert scores.figures()["MOTA"] >= 0.85


def test_tracking_changes_no_box_and_no_id_survives_a_reset(v2_bundle):
    frames = frames_for(v2_bundle, 2)
    with Engine(v2_bundle, track=True) as tracking, Engine(v2_bundle) as plain:
        tracked = [tracking.run(frame).boxes for frame in frames]
        for boxes, frame in zip(tracked, frames, strict=True):
            assert_identical(replace(boxes, track_ids=None, confirmed=None), plain.run(frame).boxes)
        tracking.reset()
        assert tracking.run(frames[1]).boxes.track_ids.min() > max(boxes.track_ids.max() for boxes in tracked)


def test_the_scores_are_motmetrics():
    motmetrics = pytest.importorskip("motmetrics")
    random, ours, theirs = np.random.default_rng(0), TrackScores(), motmetrics.MOTAccumulator(auto_id=True)
    for frame in range(30):
        truth = replace(cars(*((5 * index, frame, 1) for index in range(6))), track_ids=np.arange(6))
        found = replace(
            truth,
            centers=truth.centers + random.normal(0, 0.9, (6, 3)),
            track_ids=np.arange(6) + 10 * (random.random(6) < 0.1),
        )
        found = found[random.random(6) < 0.9]
        ours.add("scene", found, truth)
        gaps = np.linalg.norm(truth.centers[:, None, :2] - found.centers[:, :2], axis=2)
        theirs.update(truth.track_ids, found.track_ids, np.where(gaps < 2, gaps, np.nan))
    expected = motmetrics.metrics.create().compute(theirs, metrics=["mota", "idf1", "num_switches"]).iloc[0].tolist()
    assert [ours.figures()[key] for key in ("MOTA", "IDF1", "id switches")] == pytest.approx(expected)
