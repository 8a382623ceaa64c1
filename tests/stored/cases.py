"""Small models of every kind, with weights and a drive that owe nothing to the order in which modules are built.

`python -m tests.stored.cases NAME ...` records their outputs. Do that only for a new case, or for a change of results
that is meant, and only at a commit that passes the conformance cases.
"""

import sys
import zlib
from dataclasses import fields
from pathlib import Path

import numpy as np
import torch

from bevperc import Camera, Frame
from bevperc.models import create_model
from bevperc.models.weights import random_weights
from tests.helpers import TINY_ALTERNATIVE, TINY_FUSION, TINY_V2, drive_modules, fusion_config, sparse4d_config

FRAMES = 3
NO_LIDAR = {"lidar": None}
NO_CAMERAS = {"camera": None, "images": None, "cameras": []}
RESNET_18 = {"type": "resnet", "depth": 18, "width": 4}
PILLARS = {"type": "pillars", "voxel_size": [0.5, 0.5, 6], "max_voxels": 40, "points_per_voxel": 5, "widths": [8, 6]}
SECOND_FPN = {"widths": [4, 6, 4], "upsample": [0.5, 1, 2]}
FOURIER = {"octaves": 3, "low": [-6, -4, -3, 0, 0], "high": [10, 20, 3, 5, 0.5]}
CLUSTERS = [{"classes": ["car", "bicycle"], "squared_distance": 30}, {"classes": ["pedestrian"], "squared_distance": 0}]

CASES = {
    "sparse4d-v3": sparse4d_config(),
    "sparse4d-v2": sparse4d_config(TINY_V2, layers=3),
    "swin-depth-lss-second-transfusion-conv": fusion_config(),
    "bottlenecks-lss-resnet-center-aspp": fusion_config(TINY_ALTERNATIVE),
    "basic-blocks-without-lidar-or-decoder": fusion_config(
        camera=TINY_FUSION["camera"] | {"backbone": RESNET_18, "neck_aligns_corners": True}, decoder=None, **NO_LIDAR
    ),
    "mmdet3d-without-cameras": fusion_config(lineage="mmdet3d", map=None, **NO_CAMERAS),
    "pillars-second-fpn-three-stage-second": fusion_config(
        images={"source_size": [70, 130], "input_size": [32, 64], "scale": 0.6},
        camera=TINY_FUSION["camera"] | {"backbone": RESNET_18, "neck": SECOND_FPN, "lift": "lss", "cell": 0.25},
        lidar=PILLARS,
        decoder={"type": "second", "widths": [4, 8, 8], "layers": [1, 2, 1], "strides": [2, 2, 2], "neck_width": 4}
        | {"upsample": [0.5, 1, 2]},
    ),
    "awml-fourier-wide-depth-net-cluster-nms": fusion_config(
        lineage="awml",
        camera=TINY_FUSION["camera"] | {"wide_depth_net": True, "cell": 0.5},
        lidar={"voxel_size": [0.25, 0.25, 0.25], "max_voxels": 160, "widths": [4, 6, 8], "encoding": FOURIER},
        fuser_kernel=5,
        detection=TINY_FUSION["detection"] | {"nms_clusters": CLUSTERS},
        map=None,
    ),
}


def stored_file(name):
    return Path(__file__).with_name(f"{name}.npz")


def weights_for(config):
    """Each is drawn from a seed that its key gives. No bias or norm is left at a value that would hide it."""
    weights = random_weights(create_model(config))
    for key, tensor in weights.items():
        noise = np.random.RandomState(zlib.crc32(key.encode())).uniform(-1, 1, tensor.shape)
        if not tensor.is_floating_point() or key.endswith((".scale", ".fix_scale", "_values", ".exponents")):
            continue
        if key.endswith(".anchor"):
            values = noise * [20, 20, 1, 0.3, 0.3, 0.3, 1, 1, 1, 1, 0] + [0, 0, 0, 1.4, 0.6, 0.5, 0, 0, 0, 0, 0]
        elif tensor.ndim == 1:
            values = 0.2 * noise + key.endswith((".weight", ".running_var"))
        else:
            outputs = tensor.shape[-1 if tensor.ndim == 5 else 0]
            values = noise * (3.5 * outputs / tensor.numel()) ** 0.5
        weights[key] = torch.from_numpy(values).float()
    return weights


def drive(config):
    random = np.random.RandomState(0)
    for index in range(FRAMES):
        cameras = {}
        for place, (name, view) in enumerate(config.views.items()):
            height, width = view.source_size
            blocks = random.randint(0, 256, (height // 9 + 1, width // 9 + 1, 3)).astype(np.uint8)
            intrinsics = [[0.7 * width, 0, 0.51 * width], [0, 0.72 * width, 0.48 * height], [0, 0, 1]]
            forward = [[1, 0, 0, 0.13], [0, 0, 1, 0.91], [0, -1, 0, -0.3], [0, 0, 0, 1]]
            mount = _turn(2 * np.pi * place / len(config.views) + 0.013 * (index + 1)) @ forward
            cameras[name] = Camera(blocks.repeat(9, 0).repeat(9, 1)[:height, :width], np.array(intrinsics), mount)
        points = None
        if config.cloud:
            patches = random.uniform([-6, -4, -2, 0, 0.1], [10, 20, 2, 5, 0.4], (10, 5)).repeat(20, 0)
            points = random.normal(patches, [0.2, 0.2, 0.05, 1, 0.02]).astype(np.float32)
        pose = _turn(0.5 + 0.04 * index)
        pose[:2, 3] = 300 - index, 900 + 2 * index
        yield Frame(1.7e9 + 0.2 * index + 0.05 * index**2, pose, cameras, points)


def _turn(yaw):
    matrix = np.eye(4)
    matrix[:2, :2] = [[np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]]
    return matrix


def record(name):
    config, arrays = CASES[name], {}
    for index, result in enumerate(drive_modules(config, drive(config), weights_for(config))):
        arrays |= {f"{index}/{field.name}": getattr(result.boxes, field.name) for field in fields(result.boxes)}
        arrays[f"{index}/map"] = result.map.probabilities if result.map else None
    np.savez_compressed(stored_file(name), **{key: value for key, value in arrays.items() if value is not None})


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        record(name)
