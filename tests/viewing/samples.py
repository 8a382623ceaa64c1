"""Small frames and results. The reference axes have x forward, y left and z up, unlike the published models'."""

import numpy as np

from bevperc.frame import Camera, Frame
from bevperc.result import Boxes

CLASSES = ("car", "pedestrian")
GREY = (90, 90, 90)


def camera(yaw=0.0, height=288, width=512):
    """At the origin, level, with a field of view of 90 degrees."""
    sin, cos = np.sin(yaw), np.cos(yaw)
    extrinsics = np.array([[sin, 0, cos, 0], [-cos, 0, sin, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
    intrinsics = np.array([[width / 2, 0, width / 2], [0, width / 2, height / 2], [0, 0, 1]])
    return Camera(np.full((height, width, 3), GREY, np.uint8), intrinsics, extrinsics)


def frame(points=None, timestamp=0.0, pose=None, **cameras):
    return Frame(timestamp, np.eye(4) if pose is None else pose, cameras, points)


def boxes(*centers, size=(4, 2, 2), yaw=0.0, **columns):
    count = len(centers)
    defaults = {
        "centers": np.array(centers, np.float32).reshape(count, 3),
        "sizes": np.tile(np.float32(size), (count, 1)),
        "yaws": np.full(count, yaw, np.float32),
        "velocities": None,
        "scores": np.ones(count, np.float32),
        "labels": np.zeros(count, np.int64),
    }
    return Boxes(**defaults | {name: np.array(column) for name, column in columns.items()})
