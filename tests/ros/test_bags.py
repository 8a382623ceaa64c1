"""The commands on bags, and how a bag's sensors are found."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from PIL import Image
from rosbags.highlevel import AnyReader

from bevperc.config.model import Reference
from bevperc.datasets import Bag
from bevperc.demo import bag
from bevperc.errors import DatasetError
from bevperc.models.loading import load_config
from bevperc.ros import messages
from bevperc.ros.messages import message_class
from bevperc.sensors.axes import model_to_vehicle
from bevperc.sensors.geometry import inverse
from bevperc.sources.records import read_map
from tests.ros.bags import demo_messages, restamped, shifted, with_skewed_cameras, write_mcap, write_with_real_ros1
from tests.sources.logs import read_lines

CONFIG = load_config("bevfusion-demo")


def renamed(logged, old, new):
    return [(topic.replace(old, new), time, message) for topic, time, message in logged]


def copied(logged, old, new, change=lambda message: message):
    copies = [(new, time, change(message)) for topic, time, message in logged if topic == old]
    return sorted(logged + copies, key=lambda entry: entry[1])


def without(logged, *topics):
    return [entry for entry in logged if entry[0] not in topics]


def with_two_lidars(logged):
    """The second sees the left half from elsewhere, and has dead returns."""
    mount, changed = model_to_vehicle(Reference(x=1, y=0.5, z=1, yaw=140, pitch=8)), []
    for topic, time, message in logged:
        if topic == "/lidar/points":
            points = message.data.view(np.float32).reshape(-1, 4)
            left, to_second = points[points[:, 1] > 0], inverse(mount) @ bag.LIDAR_MOUNT
            left[:, :3] = left[:, :3] @ to_second[:3, :3].T + to_second[:3, 3]
            left = np.concatenate([left, np.zeros((9000, 4)), np.full((50, 4), np.nan)])
            changed.append(("/side/points", time, bag.cloud(messages.make_header(time, "side"), left)))
            message = bag.cloud(message.header, points[points[:, 1] <= 0])
        changed.append((topic, time, message))
    return [("/tf_static", 0, bag.transforms(0, "base_link", {"side": mount})), *changed]


@pytest.fixture
def frames_of(tmp_path):
    def read(logged, rig=None):
        if rig:
            (tmp_path / "rig.yaml").write_text(rig)
        return list(Bag(write_mcap(tmp_path / "a.mcap", logged), rig and tmp_path / "rig.yaml").frames(CONFIG))

    return read


@pytest.fixture
def scores(bevperc, tmp_path):
    def score(results, *labels):
        bevperc("eval", results, *labels, "--json", "figures.json")
        return json.loads((tmp_path / "figures.json").read_text())

    return score


@pytest.fixture(scope="module")
def variants(demo, tmp_path_factory):
    folder, offsets = tmp_path_factory.mktemp("bags"), {"front": -40, "left": 40, "back": 25, "right": -15}
    return {
        "demo": lambda: demo / "drive.mcap",
        "skewed": lambda: write_mcap(folder / "skewed.mcap", with_skewed_cameras(demo_messages(), offsets)),
        "two lidars": lambda: write_mcap(folder / "two.mcap", with_two_lidars(demo_messages())),
        "ros 1": lambda: write_with_real_ros1(folder / "one.bag", demo_messages()),
    }


@pytest.mark.parametrize("variant", ["demo", "skewed", "two lidars", "ros 1"])
def test_a_bag_scores_as_the_recording_does(bevperc, scores, demo, variants, variant):
    file, labels = variants[variant](), ("--recording", demo / "drive")
    for preset in ("bevfusion-demo", "sparse4d-demo"):
        assert "Warning" not in bevperc("run", demo / preset, "--bag", file, "--out", preset)
        ours, theirs = scores(preset, *labels), scores(demo / "results" / preset, *labels)
        assert ours["detection"]["mAP"] == pytest.approx(theirs["detection"]["mAP"], abs=0.02)
        if "map" in theirs:
            assert ours["map"]["classes"]["drivable_area"]["IoU"] > 0.9


def test_results_as_an_mcap_and_a_bags_own_labels(bevperc, scores, demo, tmp_path):
    source = "--bag", demo / "drive.mcap"
    bevperc("run", demo / "bevfusion-demo", *source, "--out", "out", "--mcap", "--track", "--min-score", 0.1)
    assert scores("out", *source)["detection"] == scores("out", "--recording", demo / "drive")["detection"]
    assert scores("out", "--against", demo / "results/bevfusion-demo")["passed"]

    folder = tmp_path / "out/scenes/drive"
    with AnyReader([folder / "results.mcap"]) as reader:  # It decodes by the definitions in the file.
        last = {each.topic: reader.deserialize(content, each.msgtype) for each, _, content in reader.messages()}
    line = read_lines(folder / "results.jsonl")[-1]
    for detection, box in zip(last["/bevperc/detections"].detections, line["boxes"], strict=True):
        assert (detection.id, detection.bbox.center.position.y) == (str(box["track_id"]), box["center"][1])
    assert len(last["/bevperc/markers"].markers) == 1 + 2 * sum(box["confirmed"] for box in line["boxes"])
    grid, road = last["/bevperc/map/drivable_area"], read_map(folder / line["map"])
    assert (grid.header.frame_id, grid.info.origin.position.x) == ("base_link", road.corner[0])
    np.testing.assert_allclose(grid.data.reshape(grid.info.height, -1).T, 100 * road.probabilities[0], atol=0.51)


def test_every_command_takes_a_bag(bevperc, demo, tmp_path):
    bundle, source = demo / "sparse4d-demo", ("--bag", demo / "drive.mcap")
    assert "Every stage agrees over 2" in bevperc("verify", bundle, *source, "--limit", 2)
    assert "(bag)" in bevperc("bench", bundle, *source, "--frames", 2)
    bevperc("run", bundle, *source, "--stride", 3, "--limit", 2, "--render", "--out", "out")
    assert [line["id"] for line in read_lines(tmp_path / "out/scenes/drive/results.jsonl")] == ["000000", "000003"]
    assert "1 of them finished before" in bevperc(
        "run", bundle, *source, "--stride", 3, "--limit", 2, "--render", "--out", "out"
    )
    assert "--rig goes with --bag" in bevperc("verify", bundle, "--recording", ".", "--rig", "a.yaml", status=2)
    assert "needs no ROS" in bevperc("ros", bundle, status=2)


@pytest.mark.long
def test_int8_calibrates_on_a_bag_and_workers_read_one(bevperc, demo):
    source = "--bag", demo / "drive.mcap"
    bevperc("export", "--config", "bevfusion-demo", "--precision", "int8", *source, "--out", "int8")
    assert "8 frames" in bevperc("run", "int8", *source, "--workers", 2, "--out", "out")


def test_the_rig_check_is_the_same_in_either_axes(bevperc, demo, tmp_path):
    draw = partial(bevperc, "inspect", demo / "sparse4d-demo", "--frame", 3, "--out")
    draw("bag.png", "--bag", demo / "drive.mcap")
    draw("log.png", "--recording", demo / "drive")
    ours, theirs = (np.array(Image.open(tmp_path / name))[:720] for name in ("bag.png", "log.png"))
    assert (ours != theirs).any(2).mean() < 0.002
    assert (ours[160, :800] == (255, 80, 220)).all(1).mean() > 0.5  # The horizon is at row 128 of 288.
    assert "has 8 frames" in bevperc(
        "inspect", demo / "sparse4d-demo", "--bag", demo / "drive.mcap", "--frame", 8, "--out", "a.png", status=2
    )


@pytest.mark.parametrize(
    ("logged", "complaint"),
    [
        (copied(demo_messages(2), "/lidar/points", "/lidar/points_filtered"), "made from another"),
        (copied(demo_messages(2), "/lidar/points", "/lidar/points2"), "of one LiDAR"),
        (copied(demo_messages(2), "/camera/left/image_raw", "/camera/left/image_rect"), "left could be"),
    ],
)
def test_an_ambiguity_prints_a_rig_that_works(frames_of, logged, complaint):
    with pytest.raises(DatasetError, match=complaint) as refusal:
        frames_of(logged)
    frames = frames_of(logged, str(refusal.value).partition("--rig:\n")[2])
    np.testing.assert_array_equal(frames[1].points, frames_of(demo_messages(2))[1].points)


def test_names_match_in_any_case_and_a_rig_gives_the_rest(frames_of):
    expected = frames_of(demo_messages(2))[1]
    logged = renamed(renamed(demo_messages(2), "/front/", "/FRONT/"), "/camera/back/", "/cam3/")
    with pytest.raises(DatasetError, match="No image topic has back"):
        frames_of(logged)
    back = expected.cameras["back"]
    own = {"topic": "/cam3/image_raw", "intrinsics": back.intrinsics.tolist(), "extrinsics": back.extrinsics.tolist()}
    rig = {"cameras": {"back": own}, "lidars": [{"topic": "/lidar/points", "intensity_scale": 2}]}
    frame = frames_of(without(logged, "/cam3/camera_info"), json.dumps(rig))[1]
    np.testing.assert_array_equal(frame.points, expected.points * [1, 1, 1, 2, 1])
    for name, camera in expected.cameras.items():
        np.testing.assert_array_equal(frame.cameras[name].extrinsics, camera.extrinsics)


def test_a_sensor_on_another_clock_is_an_error_until_the_rig_says_so(frames_of):
    logged = [
        (topic, time, restamped(message, time + 37 * 10**9) if topic == "/camera/left/image_raw" else message)
        for topic, time, message in demo_messages(3)
    ]
    with pytest.raises(DatasetError, match=r"reading of left is \+36.500 s"):
        frames_of(logged)
    assert not any(frame.warnings for frame in frames_of(logged, "cameras: {left: {time_offset: -37}}"))


def test_log_times_do_not_count(frames_of):
    logged = [
        (topic, time + 55 * 86400 * 10**9 + 9 * 10**8 * ("left" in topic), each)
        for topic, time, each in demo_messages()
    ]
    assert [frame.warnings for frame in frames_of(logged)] == [()] * 8


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda logged: without(logged, "/tf_static"), "no transform joins that to base_link"),
        (lambda logged: without(logged, "/camera/left/camera_info"), "no CameraInfo beside it"),
        (lambda logged: without(logged, "/lidar/points"), "no PointCloud2"),
        (lambda logged: [(a, b, restamped(c, 0) if hasattr(c, "header") else c) for a, b, c in logged], "repeat"),
    ],
)
def test_what_is_missing_is_named(frames_of, change, complaint):
    with pytest.raises(DatasetError, match=complaint):
        frames_of(change(demo_messages(4)))


def test_odometry_stands_in_for_tf_and_no_motion_is_said(frames_of):
    def odometry(message):
        (each,) = message.transforms
        pose = message_class("geometry_msgs/Pose")(each.transform.translation, each.transform.rotation)
        twist = message_class("geometry_msgs/Twist")(each.transform.translation, each.transform.translation)
        uncertain = (message_class(f"geometry_msgs/{name}WithCovariance") for name in ("Pose", "Twist"))
        parts = (kind(part, np.zeros(36)) for kind, part in zip(uncertain, (pose, twist), strict=True))
        return message_class(messages.ODOMETRY)(each.header, "base_link", *parts)

    logged = shifted(demo_messages(3), 10**9)
    frames = frames_of(without(copied(logged, "/tf", "/odom", odometry), "/tf"))
    np.testing.assert_array_equal([each.pose for each in frames], [each.pose for each in frames_of(logged)])
    assert [each.kind for frame in frames_of(without(logged, "/tf")) for each in frame.warnings] == ["no_pose"] * 3
    assert not any(frame.warnings for frame in frames_of(without(logged, "/tf"), "world: base_link"))


def test_one_damaged_message_costs_one_image(frames_of):
    logged = [
        (
            topic,
            time,
            replace(each, data=each.data[:100]) if (topic, time) == ("/camera/left/image_raw", 25 * 10**7) else each,
        )
        for topic, time, each in demo_messages(3)
    ]
    frames = frames_of(logged)
    assert [frame.cameras["left"] is None for frame in frames] == [False, True, False]
    assert {each.kind for each in frames[1].warnings} == {"stale_sensor", "unreadable_file"}


def test_time_that_goes_back_loses_no_frame_and_a_repeat_is_said(frames_of):
    lap = demo_messages(4)
    again = [(topic, time + 10**9, message) for topic, time, message in lap]
    frames = frames_of([*lap, *again, next(entry for entry in reversed(again) if entry[0] == "/lidar/points")])
    assert [frame.timestamp for frame in frames] == [0, 0.25, 0.5, 0.75] * 2
    assert [[each.kind for each in frame.warnings] for frame in frames] == [[]] * 7 + [["late_reading"]]
