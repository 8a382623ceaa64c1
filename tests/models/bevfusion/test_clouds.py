"""Clouds at and past the limits, through the engine."""

from dataclasses import replace

import numpy as np
import pytest

from bevperc import Engine
from bevperc.errors import FrameError
from bevperc.export import export
from bevperc_plugins import use
from tests.helpers import TINY_FUSION, assert_close, assert_identical, frames_for, fusion_config


@pytest.fixture(scope="module")
def engine(fusion_bundle, device):
    with Engine(fusion_bundle, device=device.type) as engine:
        yield engine


@pytest.fixture
def frame(fusion_bundle):
    return frames_for(fusion_bundle, 1)[0]


def everywhere(count):
    return np.random.default_rng(0).uniform([-6, -4, -3, 0, 0], [10, 20, 3, 255, 0.5], (count, 5)).astype(np.float32)


def test_no_points_and_none_in_range_give_the_same_defined_result(engine, frame):
    with_points = engine.run(frame)
    empty = engine.run(replace(frame, points=np.empty((0, 5), np.float32)))
    on_and_past_the_borders = np.array([[10, 0, 0, 1, 0], [-6, 0, 0, 1, 0], [0, 0, 3, 1, 0], [1e30, 0, 0, 1, 0]])
    outside = engine.run(replace(frame, points=on_and_past_the_borders))
    assert_identical(empty.map, outside.map)
    assert [(warning.kind, warning.sensor) for warning in empty.warnings + outside.warnings] == [
        ("no_points", "lidar")
    ] * 2
    assert not np.array_equal(empty.map.probabilities, with_points.map.probabilities)
    with use("reference"):
        assert_close(empty, engine.run(replace(frame, points=np.empty((0, 5), np.float32))))


def test_generated_frames_fit_the_capacities(engine, fusion_bundle):
    assert {engine.run(frame).warnings for frame in frames_for(fusion_bundle, 10)} == {()}


def test_our_own_capacities_refuse_a_frame_and_the_next_is_right(engine, frame):
    before = engine.run(frame)
    with pytest.raises(FrameError, match=r"1000000 points in range.* `max_points: 1250000`"):
        engine.run(replace(frame, points=everywhere(1_000_000)))
    with pytest.raises(FrameError, match=r"room for \[320, .* `lidar: {site_capacity: \[4\.\d"):
        engine.run(replace(frame, points=everywhere(2000)))
    assert_identical(before.boxes, engine.run(frame).boxes)


def test_voxels_past_trainings_own_limit_are_dropped_aloud(engine, frame):
    (warning,) = engine.run(replace(frame, points=everywhere(2000) * [0.1, 0.1, 0.1, 1, 1])).warnings
    assert (warning.kind, warning.sensor) == ("voxels_dropped", "lidar")
    assert warning.endswith("Raise lidar.max_voxels.")


def test_points_out_of_range_do_not_use_up_the_capacity(engine, frame):
    result = engine.run(replace(frame, points=np.vstack([everywhere(5000) + np.eye(5)[0] * 99, frame.points])))
    assert result.warnings == ()
    assert_identical(result.boxes, engine.run(frame).boxes)


def test_both_ways_of_building_tables_cut_the_same(engine, frame):
    frame.points = everywhere(2000) * [0.1, 0.1, 0.1, 1, 1]
    with use("reference"):
        at_capacity = engine.run(frame)
    assert_close(at_capacity, engine.run(frame))


def test_points_that_are_not_finite_are_dropped_aloud(engine, frame):
    spoilt = np.vstack([np.where(np.eye(5), value, frame.points[:5]) for value in (np.nan, np.inf)])
    result = engine.run(replace(frame, points=np.vstack([spoilt, frame.points])))
    assert result.warnings == ("10 points with NaN or infinity were dropped.",)
    assert_identical(result.boxes, engine.run(frame).boxes)


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (None, "points is None"),
        (np.zeros((7, 4)), r"float64\[7, 4\]; expected floats \[n, 5\]"),
        (np.zeros((7, 5), np.int32), "int32"),
        (np.array([[1.0, 2, 0, 9, 31]]), "not a ring index"),
        (np.column_stack([np.ones((32000, 4)), np.tile(np.arange(32), 1000)]), "not a ring index"),
        (np.broadcast_to(np.float32(0), (2**24 + 1, 5)), "expected at most 16777216"),
    ],
)
def test_bad_clouds_are_named(engine, frame, points, message):
    with pytest.raises(FrameError, match=message):
        engine.run(replace(frame, points=points))


@pytest.mark.long
def test_raising_the_named_settings_silences_the_warnings(frame, tmp_path):
    lidar = TINY_FUSION["lidar"] | {"max_voxels": 3000, "site_capacity": [4, 2, 1, 1]}
    only_lidar = {"camera": None, "images": None, "cameras": [], "detection": None, "classes": []}
    bundle = export(fusion_config(max_points=3000, lidar=lidar, **only_lidar), tmp_path / "b", random_weights=True)
    result = Engine(bundle, device="cpu").run(replace(frame, points=everywhere(3000)))
    assert (result.warnings, result.boxes) == ((), None)
    assert (result.map.probabilities.shape, result.map.corner, result.map.cell) == ((2, 32, 20), (-5, 0), 0.5)
