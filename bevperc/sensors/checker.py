"""The one place that decides whether a frame is plausible for a model, before it can touch any state."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from bevperc.config import ModelConfig, View
from bevperc.errors import FrameError
from bevperc.frame import LIDAR, MAX_POINTS, Array, Axes, Camera, Frame, FrameWarning
from bevperc.sensors import plausibility, values
from bevperc.sensors.arrays import borrow, describe, is_floating, to_device
from bevperc.sensors.axes import model_to_vehicle, move_points
from bevperc.sensors.continuity import Moment
from bevperc.sensors.geometry import inverse
from bevperc.sensors.pixels import CPU, pinhole_rgb, with_checked_image

SAMPLED_POINTS = 256  # A wrong column is wrong throughout, so a few rows show it.
STALE_AFTER = 0.2  # Seconds: a whole turn of the slowest LiDARs.
FROZEN_AFTER = 1.0  # Metres. No real sensor gives the same points from two places this far apart.


class _Calibration(NamedTuple):
    as_given: object
    intrinsics: np.ndarray
    extrinsics: np.ndarray


class FrameChecker:
    """It remembers each camera's last calibration, and checks that again only when it changes."""

    def __init__(self, config: ModelConfig, axes: Axes = "model", device: torch.device = CPU) -> None:
        self._reference, self._axes, self._device = config.reference, axes, device
        self._views, self._cloud, self._skipped = config.views, config.cloud, config.skip_checks
        spans = config.cloud_range.spans if config.cloud_range else [(-np.inf, np.inf)] * 3
        self._lowest, self._highest = np.array(spans, np.float32).T
        self._first_seen: tuple[bytes, Moment] | None = None  # A sample of the last cloud, and where it was new.
        self._calibrations: dict[str, _Calibration] = {}

    @cached_property
    def model_to_vehicle(self) -> np.ndarray:
        return model_to_vehicle(self._reference)

    @cached_property
    def _vehicle_to_model(self) -> np.ndarray:
        return inverse(self.model_to_vehicle)

    def check(self, frame: Frame) -> Frame:
        """What the model reads of the frame, in its own axes: float64 matrices, and NumPy arrays or GPU tensors.

        `axes` says which ones the frame came in.
        """
        if not isinstance(frame, Frame):
            raise FrameError(f"Expected a bevperc.Frame, got {type(frame).__name__}.")
        timestamp, pose = values.seconds("frame.timestamp", frame.timestamp), values.pose("frame.pose", frame.pose)
        if not isinstance(frame.scene, str | int | None):
            raise FrameError(f"frame.scene is {type(frame.scene).__name__}; expected a name, or None.")
        if (axes := frame.axes or self._axes) not in get_args(Axes):
            raise FrameError(f"frame.axes is {axes!r}; expected 'model', 'vehicle' or None.")
        to_model = None
        if axes == "vehicle":
            pose, to_model = pose @ self.model_to_vehicle, self._vehicle_to_model
        views = self._views
        if views and (not isinstance(frame.cameras, Mapping) or frame.cameras.keys() != views.keys()):
            given = list(frame.cameras) if isinstance(frame.cameras, Mapping) else type(frame.cameras).__name__
            raise FrameError(
                f"frame.cameras has {given}; expected a dict of exactly {list(views)}. Give None for one with no image."
            )
        cameras = {name: self._camera(name, frame.cameras[name], view, to_model) for name, view in views.items()}
        masked = [name for name, camera in cameras.items() if camera is None]
        warnings = [FrameWarning(f"The camera {n} is None, so it was masked.", "masked_camera", n) for n in masked]
        points = self._points(frame.points, Moment(timestamp, pose), to_model, warnings)
        if any(isinstance(array, Tensor) for array in (points, *(each.image for each in cameras.values() if each))):
            torch.cuda.current_stream(self._device if self._device != CPU else None).synchronize()
        return Frame(timestamp, pose, cameras, points, frame.scene, frame.id, (*frame.warnings, *warnings), axes)

    def _camera(self, name: str, camera: Camera | None, view: View, to_model: np.ndarray | None) -> Camera | None:
        if camera is None:
            return None
        field = f"frame.cameras[{name!r}]"
        if not isinstance(camera, Camera):
            raise FrameError(f"{field} is {type(camera).__name__}; expected a bevperc.Camera, or None.")
        camera = with_checked_image(field, camera, view.source_size)
        as_given = _content(field, camera.intrinsics), _content(field, camera.extrinsics), to_model is None
        known = self._calibrations.get(name)
        if known is None or known.as_given != as_given:
            intrinsics = values.intrinsics(f"{field}.intrinsics", camera.intrinsics)
            extrinsics = values.rigid(f"{field}.extrinsics", camera.extrinsics)
            extrinsics = extrinsics if to_model is None else to_model @ extrinsics
            plausibility.check_intrinsics(f"{field}.intrinsics", intrinsics, view, self._skipped)
            plausibility.check_extrinsics(f"{field}.extrinsics", extrinsics, self._skipped)
            self._calibrations[name] = known = _Calibration(as_given, intrinsics, extrinsics)
        image = pinhole_rgb(field, camera, known.intrinsics, self._device)
        return Camera(image, known.intrinsics, known.extrinsics)

    def _points(
        self, value: Array | None, now: Moment, to_model: np.ndarray | None, warnings: list[FrameWarning]
    ) -> Array | None:
        """Adds to `warnings`."""
        if (cloud := self._cloud) is None:
            return None
        points = borrow("frame.points", value)
        if points.ndim != 2 or points.shape[1] != len(cloud.columns) or not is_floating(points):
            raise FrameError(
                f"frame.points is {None if value is None else describe(points)}; expected {cloud.layout}. "
                "Engine.sweep_buffer() makes that from scans."
            )
        if len(points) > MAX_POINTS:
            raise FrameError(f"frame.points has {len(points)} points; expected at most {MAX_POINTS}.")
        if accumulation := getattr(value, "accumulation", None):
            plausibility.check_accumulation(accumulation.config, cloud, self._skipped)
            warnings += accumulation.warnings
            if accumulation.timestamp is not None and abs(lag := now.timestamp - accumulation.timestamp) > STALE_AFTER:
                text = f"The frame is {lag:+.3f} s from the sweep buffer's newest scan, so the cloud was masked."
                warnings.append(FrameWarning(text, "stale_points", LIDAR))
                return points[:0]
        if to_model is not None:
            own = points.to(torch.float32, copy=True) if isinstance(points, Tensor) else points
            own = to_device(own, self._device)
            move_points(points := own.numpy() if self._device == CPU else own, to_model)
        sample = values.on_host(points[:: len(points) // SAMPLED_POINTS | 1])  # An odd step meets every ring.
        plausibility.check_ages(sample, cloud)
        if not (self._any_in_range(sample) or self._any_in_range(every := values.on_host(points))):
            plausibility.check_out_of_range(every[:, :3], self._skipped)
            warnings.append(
                FrameWarning("The cloud has no point in range, so the road looks clear.", "no_points", LIDAR)
            )
        elif self._is_frozen(sample, now) and len(points) >= plausibility.LARGE_CLOUD:
            text = "The cloud is the same as an earlier frame's, though the pose has moved."
            warnings.append(FrameWarning(text, "stale_points", LIDAR))
        return points

    def _any_in_range(self, points: np.ndarray) -> bool:
        """Drivers give a ray with no return as zeros, which do not count."""
        xyz = points[:, :3]
        return bool(xyz[((xyz > self._lowest) & (xyz < self._highest)).all(1)].any())

    def _is_frozen(self, sample: np.ndarray, now: Moment) -> bool:
        content, first_seen = sample.tobytes(), self._first_seen
        if first_seen is None or first_seen[0] != content:
            self._first_seen = first_seen = content, now
        return now.metres_from(first_seen[1]) > FROZEN_AFTER


def _content(field: str, matrix: object) -> object:
    array = values.on_host(matrix, field)
    return array.dtype, array.shape, array.tobytes()
