"""The full-size models, in the ways that the cases' own `check.py` does not cover.

BEVPERC_SHARED names the folder of cases and data, and BEVPERC_BUNDLES the one where `check.py --work` left
a folder for each case.
"""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from bevperc import Boxes, Engine
from bevperc.config import presets
from bevperc.datasets import Bag, NuScenes
from bevperc.demo import bag
from bevperc.errors import DatasetError
from bevperc.export import export
from bevperc.frame import NUSCENES_CAMERAS
from bevperc.models import create_model
from bevperc.models.bevfusion.boxes import finish_boxes
from bevperc.models.loading import load_config
from bevperc.ros import messages
from bevperc.runtime.transfer import Transfer
from bevperc.sensors.axes import model_to_vehicle
from bevperc.sensors.geometry import inverse
from bevperc.sensors.needs import Needs
from bevperc.sensors.pixels import as_pinhole
from bevperc.sensors.rotations import rigid_transform
from bevperc.sources.bag_contents import BagContents
from tests.export.test_onnx_graph import stock_divergence
from tests.helpers import assert_one_renaming, match
from tests.ros.bags import write_mcap

pytestmark = pytest.mark.conformance


@pytest.fixture
def shared():
    return Path(os.environ["BEVPERC_SHARED"])


@pytest.fixture
def real_bundle(case):
    return Path(os.environ["BEVPERC_BUNDLES"], case, "bundle")


@pytest.mark.parametrize("case", ["sparse4d-v2-r50", "sparse4d-v3-r50"])
def test_uneven_time_steps_match_upstream(case, shared, real_bundle):
    taps = np.load(shared / "conformance" / case / "taps.npz")
    frames = list(NuScenes(shared / "data/nuscenes").frames(scene="scene-0103"))
    renamed = set()
    with Engine(real_bundle) as engine:
        for step, (index, seconds) in enumerate(zip([0, 1, 2, 3, 3, 3], [0, 0.3, 1.25, 1.25, 3.25, 5.5], strict=True)):
            scores, labels, ids = (taps.get(f"{step}/retimed.{name}") for name in ("scores", "labels", "ids"))
            rows = taps[f"{step}/retimed.boxes"].reshape(300, 10)
            expected = Boxes(rows[:, :3], rows[:, 3:6], rows[:, 6], rows[:, 7:9], scores, labels, ids)
            actual = engine.run(replace(frames[index], timestamp=frames[0].timestamp + seconds))
            renamed |= match(expected, actual.boxes, tolerance=1e-3)
    assert_one_renaming(renamed)


def test_sweeps_and_voxels_match_upstream(shared):
    """The boxes barely notice the padding copies or the cap on a voxel's points, so those are checked here."""
    taps, model = np.load(shared / "conformance/bevfusion-det/taps.npz"), create_model(load_config("bevfusion-det"))
    inputs = Transfer(model.inputs, torch.device("cpu"))
    for index, frame in zip(range(2), NuScenes(shared / "data/nuscenes").frames(scene="scene-0103"), strict=False):
        inputs.upload(model.feed(frame, None))
        prepared = model.preparations()["prepare_lidar"].run(inputs.on_device.tensors)
        in_range = ((frame.points[:, :3] > [-54, -54, -5]) & (frame.points[:, :3] < [54, 54, 3])).all(1)
        voxels = prepared["voxels"][1 : 1 + prepared["sites_0"]].numpy()
        for name, ours in {"points": frame.points[in_range], "lidar.voxel_features": voxels}.items():
            key = f"{index}/{name}"
            assert list(ours.shape) == taps[f"{key}.shape"].tolist()
            np.testing.assert_allclose(ours.ravel()[:: taps[f"{key}.stride"].item()], taps[key], atol=1e-4)


@pytest.mark.parametrize("case", ["sparse4d-v2-r50", "sparse4d-v3-r50", "bevfusion-det"])
def test_stock_onnxruntime_runs_each_file(real_bundle, tmp_path):
    assert stock_divergence(real_bundle, tmp_path) is None


def test_each_preset_says_what_its_training_config_does(shared):
    files = [file for file in shared.glob("conformance/*/train_config.*") if file.parent.name in presets()]
    assert len(files) == 13
    for file in files:
        size = (900, 1600) if "awml-fusion" in file.parent.name else None
        assert load_config(file, source_size=size).answer_settings() == load_config(file.parent.name).answer_settings()
    assert load_config(shared / "configs/43.py").answer_settings() == (
        load_config("bevfusion-awml-lidar-jpntaxi").answer_settings()
    )


def test_circle_nms_by_cluster_matches_upstream(shared):
    taps, config = np.load(shared / "conformance/bevfusion-awml-lidar/taps.npz"), load_config("bevfusion-awml-lidar")
    groups = {6: ["car", "truck", "bus"], 9: ["bicycle"], 2.5: ["pedestrian"]}
    clusters = [{"classes": names, "squared_distance": limit} for limit, names in groups.items()]
    config = load_config("bevfusion-awml-lidar", detection=config.detection.model_dump() | {"nms_clusters": clusters})
    rows, scores = taps["0/boxes"].reshape(500, 9), taps["0/scores"]
    boxes = np.column_stack([rows[:, :6], np.sin(rows[:, 6]), np.cos(rows[:, 6]), rows[:, 7:]])
    kept = finish_boxes(config, {"boxes": boxes, "scores": scores, "labels": taps["0/labels"].astype(int)})
    assert sorted(kept.scores) == sorted(scores[taps["0/circle_nms_kept"].astype(int)])


def test_ground_truth_scores_the_datas_ceiling(bevperc, shared, tmp_path):
    from nuscenes.eval.common.loaders import load_gt
    from nuscenes.eval.detection.data_classes import DetectionBox

    truth = load_gt(NuScenes(shared / "data/nuscenes").tables, "mini_val", DetectionBox).serialize()
    results = {token: [box | {"detection_score": 1.0} for box in boxes] for token, boxes in truth.items()}
    (tmp_path / "truth.json").write_text(json.dumps({"results": results}, default=list))
    assert "mAP 0.500, NDS 0.469" in bevperc("eval", "truth.json", "--nuscenes", shared / "data/nuscenes")


@pytest.mark.parametrize("case", ["sparse4d-v3-r50", "bevfusion-det", "bevfusion-seg"])
def test_rounded_fp16_stays_finite_on_black_white_and_noise(shared, real_bundle):
    frame, random = next(NuScenes(shared / "data/nuscenes").frames()), np.random.default_rng(0)
    for camera, ends in zip(frame.cameras.values(), [(0, 1), (255, 256), (0, 256)] * 2, strict=True):
        camera.image = random.integers(*ends, camera.image.shape, np.uint8)
    with Engine(real_bundle.parent / "half/bundle", "torch") as engine:
        result = engine.run(frame)
    assert np.isfinite(result.map.probabilities if result.map else result.boxes.centers).all()


def nuscenes_bag(file, dataset, scene, base_link_of):
    """Each sensor at its own time, with its JPEG as it is. `base_link_of` takes LIDAR_TOP's mount to the vehicle's."""
    logged = []
    for sample in dataset.scene(scene, Needs(NUSCENES_CAMERAS)).samples:
        records = dataset.tables.get("sample", sample.id)["data"]
        to_ego = base_link_of(dataset.keyframe(sample.id).reference_to_ego)
        for name in ("LIDAR_TOP", *NUSCENES_CAMERAS):
            record = dataset.tables.get("sample_data", records[name])
            mount, ego = (
                rigid_transform(np.roll(each["rotation"], -1), each["translation"])
                for each in (
                    dataset.tables.get(key, record[f"{key}_token"]) for key in ("calibrated_sensor", "ego_pose")
                )
            )
            header = messages.make_header(time := 1000 * record["timestamp"], name)
            logged.append(("/tf", time, bag.transforms(time, "map", {"base_link": ego @ to_ego})))
            logged.append(("/tf_static", time, bag.transforms(time, "base_link", {name: inverse(to_ego) @ mount})))
            if shot := sample.cameras.get(name):
                jpeg = messages.message_class(messages.COMPRESSED_IMAGE)(
                    header, "jpeg", np.fromfile(shot.file, np.uint8)
                )
                logged += [
                    (f"/{name}/camera_info", time, bag.camera_info(header, shot.read(None))),
                    (f"/{name}/compressed", time, jpeg),
                ]
            else:
                logged.append((f"/{name}", time, bag.cloud(header, np.ones((1, 4)))))
    return write_mcap(file, sorted(logged, key=lambda entry: entry[1]))


@pytest.mark.parametrize("case", ["sparse4d-v3-r50"])
def test_nuscenes_as_a_bag_gives_the_same_boxes(case, shared, real_bundle, tmp_path):
    """`base_link` is where the preset has it. nuScenes' own is tilted from that by 1.4 degrees."""
    dataset = NuScenes(shared / "data/nuscenes")
    # From the preset, since a training config does not say where its axes sit on the vehicle.
    with Engine(export(case, tmp_path / "bundle", checkpoint=real_bundle.parent / "model.pth")) as engine:
        to_vehicle = model_to_vehicle(engine.manifest.config.reference)
        file = nuscenes_bag(tmp_path / "a.mcap", dataset, "scene-0103", lambda mount: mount @ inverse(to_vehicle))
        expected = list(engine.stream().run_all(dataset.frames(scene="scene-0103")))
        actual = list(engine.stream().run_all(Bag(file).frames(engine.manifest.config)))
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.warnings == ()
        match(theirs.boxes.transformed(to_vehicle), ours.boxes)


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("foxglove-rosbag/no-messages.bag", "has no messages"),
        ("foxglove-rosbag/example-bz2.bag", "no PointCloud2 topic"),
        ("foxglove-rosbag/example-lz4.bag", "no PointCloud2 topic"),
        ("lichtblick", "holds no ROS messages"),
        ("nebula-vlp16", "driver must first decode the raw packets"),
        ("ouster", "driver must first decode the raw packets"),
        ("pointcloudset", "no transform joins that to base_link"),
    ],
)
def test_real_bags_are_refused_for_their_true_reason(shared, path, reason):
    with pytest.raises(DatasetError, match=reason):
        list(Bag(shared / "data/bags" / path).frames(load_config("bevfusion-det-lidar")))


def test_real_bags_are_decoded(shared, tmp_path):
    def frames(path, config, **rig):
        (tmp_path / "rig.yaml").write_text(json.dumps(rig))
        return [as_pinhole(frame) for frame in Bag(shared / "data/bags" / path, tmp_path / "rig.yaml").frames(config)]

    def image(path, topic, **camera):
        camera |= {"topic": topic, "extrinsics": np.eye(4).tolist()}
        config = load_config("sparse4d-demo", cameras=["one"])
        return frames(path, config, cameras={"one": camera}, lidars=[])[0].cameras["one"].image

    first, _ = frames(
        "pointcloudset", load_config("bevfusion-awml-lidar-j6gen2"), vehicle="os1_sensor", world="os1_sensor"
    )
    assert 0.3 < len(first.points) / (64 * 2048) < 0.4
    assert [each.kind for each in first.warnings] == ["intensity_range"]
    assert image("fiducials", "/raspicam_node/image/compressed").std() > 10
    lens = {"intrinsics": np.eye(3).tolist()}
    for name in ("frontleft", "hand_color", "hand_mono"):
        raw = image("ctu-vras/raw.bag", f"/spot/camera/{name}/image", **lens)
        packed = image("ctu-vras/compressed.bag", f"/spot/camera/{name}/image/compressed", **lens)
        assert np.abs(raw - packed.astype(int)).mean() < 8  # They are noisy, and JPEG smooths that.
        np.testing.assert_allclose(raw.mean((0, 1)), packed.mean((0, 1)), atol=1)
    for path, topic in {"raw.bag": "image", "compressed.bag": "image/compressed"}.items():
        with pytest.raises(DatasetError, match=r"16UC1|8 bits"):
            image(f"ctu-vras/{path}", f"/spot/depth/frontleft/{topic}", **lens)
    for name in ("bz2", "lz4"):
        contents = BagContents.read([shared / f"data/bags/foxglove-rosbag/example-{name}.bag"])
        decoded = [
            messages.decode(each, contents.kinds[topic], messages.ROS1) for topic, each in contents.messages(["/tf"])
        ]
        assert {child for each in decoded for _, child, _, _ in messages.transforms_in(each)} == {"turtle1", "turtle2"}
