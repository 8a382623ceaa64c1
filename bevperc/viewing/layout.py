"""Where a picture has its cameras, and which way its top view faces."""

import math
import statistics
from dataclasses import dataclass

import numpy as np

from bevperc.frame import Camera, Frame
from bevperc.sensors.values import on_host
from bevperc.viewing.top_view import SIDE

COLUMNS_PER_ROW = 1.5
USUAL_ASPECT, NARROWEST, WIDEST = 16 / 9, 0.5, 2.5
USUAL_UP = math.pi / 2  # Forward, in the published models' axes.
# Extrinsics that make up for the vehicle's motion wobble from frame to frame. The top view should not.
UP_STEP = math.radians(15)


@dataclass(frozen=True)
class Layout:
    """A grid of camera tiles, with the top view to its right."""

    tile: tuple[int, int]
    corners: dict[str, tuple[int, int]]
    """Each camera's top left pixel."""
    width: int
    """Of the grid."""
    up: float
    """The yaw that points up the top view."""

    @classmethod
    def of(cls, frame: Frame) -> "Layout":
        forward = 0.0 if frame.axes == "vehicle" else USUAL_UP
        if not frame.cameras:
            return cls((0, 0), {}, 0, forward)
        cameras = list(frame.cameras.values())
        rows = math.ceil(math.sqrt(len(cameras) / COLUMNS_PER_ROW))
        columns = math.ceil(len(cameras) / rows)
        aspects = [camera.image.shape[1] / camera.image.shape[0] for camera in cameras if camera is not None]
        aspect = min(max(statistics.median(aspects or [USUAL_ASPECT]), NARROWEST), WIDEST)
        height = SIDE // math.ceil(len(cameras) / columns)
        width = round(height * aspect)
        corners = {name: (i % columns * width, i // columns * height) for i, name in enumerate(frame.cameras)}
        return cls((width, height), corners, columns * width, _direction(cameras[0], forward))


def _direction(camera: Camera | None, forward: float) -> float:
    if camera is None:
        return forward
    x, y, _ = on_host(camera.extrinsics)[:3, 2]
    is_vertical = np.hypot(x, y) < 0.1
    return forward if is_vertical else round(math.atan2(y, x) / UP_STEP) * UP_STEP
