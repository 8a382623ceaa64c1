"""The one place that decides whether a frame fits a model, before it can touch any state."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bevperc.config import Config, View
from bevperc.errors import FrameError
from bevperc.frame import MOST_POINTS, Array, Camera, Frame
from bevperc.sensors import values
from bevperc.sensors.arrays import borrow, describe, is_floating, is_uint8
from bevperc.sensors.lens import rectified

LONGEST_AGE = 10.0  # Seconds. A ring index, which raw scans have in this column, goes to 15 or more.
SAMPLED_POINTS = 256  # A wrong column is wrong throughout, so a few rows show it.


class _Calibration(NamedTuple):
    as_given: object
    intrinsics: np.ndarray
    extrinsics: np.ndarray


class FrameChecker:
    """It remembers each camera's last calibration, and checks that again only when it changes."""

    def __init__(self, config: Config) -> None:
        self._views, self._cloud = config.views, config.cloud
        self._calibrations: dict[str, _Calibration] = {}

    def check(self, frame: Frame) -> Frame:
        """What the model reads of the frame: float64 copies of its matrices, and NumPy arrays or GPU tensors."""
        if not isinstance(frame, Frame):
            raise FrameError(f"Expected a bevperc.Frame, got {type(frame).__name__}.")
        timestamp, pose = values.seconds("frame.timestamp", frame.timestamp), values.rigid("frame.pose", frame.pose)
        if not isinstance(frame.scene, str | int | None):
            raise FrameError(f"frame.scene is {type(frame.scene).__name__}; expected a name, or None.")
        views = self._views
        if views and (not isinstance(frame.cameras, Mapping) or frame.cameras.keys() != views.keys()):
            given = list(frame.cameras) if isinstance(frame.cameras, Mapping) else type(frame.cameras).__name__
            raise FrameError(
                f"frame.cameras has {given}; expected a dict of exactly {list(views)}. Give None for one with no image."
            )
        cameras = {name: self._camera(name, frame.cameras[name], view) for name, view in views.items()}
        return Frame(timestamp, pose, cameras, self._points(frame.points), frame.scene)

    def _camera(self, name: str, camera: Camera | None, view: View) -> Camera | None:
        if camera is None:
            return None
        field = f"frame.cameras[{name!r}]"
        if not isinstance(camera, Camera):
            raise FrameError(f"{field} is {type(camera).__name__}; expected a bevperc.Camera, or None.")
        image, shape = borrow(f"{field}.image", camera.image), (*view.source_size, 3)
        if image.shape != shape or not is_uint8(image):
            given = None if camera.image is None else describe(image)
            raise FrameError(
                f"{field}.image is {given}; expected RGB uint8{list(shape)}, the size that it was exported for."
            )
        as_given = _content(field, camera.intrinsics), _content(field, camera.extrinsics)
        known = self._calibrations.get(name)
        if known is None or known.as_given != as_given:
            self._calibrations[name] = known = _Calibration(as_given, *_matrices(field, camera, view))
        if camera.distortion is not None:
            image = rectified(f"{field}.distortion", image, known.intrinsics, camera.distortion)
        return Camera(image, known.intrinsics, known.extrinsics)

    def _points(self, value: Array | None) -> Array | None:
        if (cloud := self._cloud) is None:
            return None
        points = borrow("frame.points", value)
        if points.ndim != 2 or points.shape[1] != len(cloud.columns) or not is_floating(points):
            raise FrameError(
                f"frame.points is {None if value is None else describe(points)}; expected {cloud.layout}. "
                "Engine.sweep_buffer() makes that from scans."
            )
        if len(points) > MOST_POINTS:
            raise FrameError(f"frame.points has {len(points)} points; expected at most {MOST_POINTS}.")
        if cloud.age_column is not None:
            ages = abs(points[:: len(points) // SAMPLED_POINTS | 1, cloud.age_column])  # Odd, so as to meet every ring.
            if ((ages > LONGEST_AGE) & (ages < float("inf"))).any():
                raise FrameError(
                    f"frame.points[:, {cloud.age_column}] has values over {LONGEST_AGE:g}; expected each point's age "
                    "in seconds, not a ring index or a timestamp. Engine.sweep_buffer() fills it in."
                )
        return points


def _content(field: str, matrix: object) -> object:
    array = values.on_host(matrix, field)
    return array.dtype, array.shape, array.tobytes()


def _matrices(field: str, camera: Camera, view: View) -> tuple[np.ndarray, np.ndarray]:
    intrinsics = values.intrinsics(f"{field}.intrinsics", camera.intrinsics)
    if not 0 <= intrinsics[0, 2] <= view.source_size[1] < 100 * intrinsics[0, 0]:  # Normalised, or for another size.
        raise FrameError(
            f"{field}.intrinsics is {intrinsics.tolist()}; expected it in the pixels of an image of {view.source_size}."
        )
    return intrinsics, values.rigid(f"{field}.extrinsics", camera.extrinsics)
