"""Writes generated frames as a nuScenes dataroot that the devkit opens."""

import json
from collections import defaultdict

import numpy as np
from PIL import Image

from bevperc.datasets import NuScenes
from bevperc.sensors.needs import Needs

EMPTY_TABLES = ["category", "attribute", "visibility", "instance", "sample_annotation"]
LIDAR_TO_EGO = np.array([[0.0, 1, 0, 0.9], [-1, 0, 0, 0], [0, 0, 1, 1.8], [0, 0, 0, 1]])
CAMERA_DELAY = np.array([[1.0, 0, 0, 0.2], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])  # The vehicle drove on.
SCAN = np.array([[5, 0, 0, 40, 31]], np.float32)  # The fifth column is the ring.


def write_dataroot(root, scenes):
    from pyquaternion import Quaternion

    tables = defaultdict(list, {name: [] for name in EMPTY_TABLES})

    def add(table, **record):
        tables[table].append({"token": f"{table}-{len(tables[table])}"} | record)
        return tables[table][-1]["token"]

    def placed(matrix):
        return {"rotation": list(Quaternion(matrix=matrix[:3, :3])), "translation": matrix[:3, 3].tolist()}

    def add_sensor(sample, channel, to_world, ego, filename, intrinsics=(), **more):
        sensor = add("sensor", channel=channel, modality="camera" if intrinsics else "lidar")
        mount = placed(np.linalg.inv(ego) @ to_world)
        return add(
            "sample_data",
            **more,
            sample_token=sample,
            is_key_frame=True,
            filename=filename,
            ego_pose_token=add("ego_pose", **placed(ego)),
            calibrated_sensor_token=add("calibrated_sensor", sensor_token=sensor, camera_intrinsic=intrinsics, **mount),
        )

    (root / "v1.0-mini").mkdir(parents=True)
    Image.new("L", (1, 1)).save(root / "map.png")
    add("map", filename="map.png", log_tokens=[log := add("log", location="boston-seaport")])
    for name, frames in scenes.items():
        scene, scan = add("scene", name=name, log_token=log), ""
        for frame in frames:
            sample = add("sample", scene_token=scene, timestamp=(stamp := round(frame.timestamp * 1e6)))
            ego = frame.pose @ np.linalg.inv(LIDAR_TO_EGO)
            (SCAN if frame.points is None else frame.points).tofile(root / (filename := f"{sample}.bin"))
            scan = add_sensor(sample, "LIDAR_TOP", frame.pose, ego, filename, prev=scan, timestamp=stamp)
            for channel, camera in frame.cameras.items():
                Image.fromarray(camera.image).save(root / (filename := f"{sample}-{channel}.png"))
                to_world = frame.pose @ camera.extrinsics
                add_sensor(sample, channel, to_world, ego @ CAMERA_DELAY, filename, camera.intrinsics.tolist())
    tables["sample"].reverse()  # The real table is in no particular order.
    for name, records in tables.items():
        (root / "v1.0-mini" / f"{name}.json").write_text(json.dumps(records))
    return root


def annotate(root):
    """Gives each validation sample one car, and returns it as a submission would hold it."""
    dataset = NuScenes(root)
    samples = [(name, s) for name in dataset.scene_names() for s in dataset.scene(name, Needs()).samples]
    truth, annotations = {}, []
    for scene, sample in samples:
        box = {"sample_token": sample.id, "translation": (sample.pose @ [0, 9, 0, 1])[:3].tolist()}
        box |= {"size": [2, 4, 1.5], "rotation": [1, 0, 0, 0]}
        truth[sample.id] = box | {"velocity": [0, 0], "attribute_name": "", "tracking_id": scene}
        links = {"token": sample.id, "instance_token": "one", "attribute_tokens": [], "prev": "", "next": ""}
        annotations.append(box | links | {"num_lidar_pts": 5, "num_radar_pts": 0})
    tables = {
        "category": [{"token": "car", "name": "vehicle.car"}],
        "instance": [{"token": "one", "category_token": "car"}],
        "sample_annotation": annotations,
    }
    for name, records in tables.items():
        (root / "v1.0-mini" / f"{name}.json").write_text(json.dumps(records))
    return truth


def write_city(root, corners):
    """A map expansion with one drivable area, and a divider along its first side."""
    empty = "road_segment road_block lane ped_crossing walkway stop_line carpark_area lane_divider traffic_light"
    city = {name: [] for name in [*empty.split(), "lane_connector", "arcline_path_3", "connectivity"]} | {
        "version": "1.3",
        "canvas_edge": [2000, 2000],
        "node": [{"token": token, "x": x, "y": y} for token, (x, y) in zip("abcd", corners.tolist(), strict=True)],
        "polygon": [{"token": "p", "exterior_node_tokens": list("abcd"), "holes": []}],
        "line": [{"token": "l", "node_tokens": list("ab")}],
        "drivable_area": [{"token": "area", "polygon_tokens": ["p"]}],
        "road_divider": [{"token": "divider", "line_token": "l"}],
    }
    (root / "maps/expansion").mkdir(parents=True)
    (root / "maps/expansion/boston-seaport.json").write_text(json.dumps(city))
