"""Writes generated frames as a nuScenes dataroot that the devkit opens."""

import json
from collections import defaultdict

import numpy as np
from PIL import Image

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
    add("map", filename="map.png", log_tokens=[add("log")])
    for name, frames in scenes.items():
        scene, scan = add("scene", name=name), ""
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
