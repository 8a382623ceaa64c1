"""Checks a caller's frame before it can touch any state."""

from collections.abc import Mapping

import torch

from bevperc import checks
from bevperc.config import Config, ImageConfig
from bevperc.errors import FrameError
from bevperc.frame import POINT_COLUMNS, Array, Camera, Frame

DLPACK_CUDA = 2
LONGEST_LAG = 10.0  # Seconds. A ring index, which raw scans have in this column, goes to 15 or more.


def checked(frame: Frame, config: Config) -> Frame:
    """What the model reads of the frame: its own float64 matrices, and NumPy arrays or GPU tensors."""
    if not isinstance(frame, Frame):
        raise FrameError(f"Expected a bevperc.Frame, got {type(frame).__name__}.")
    cameras = {}
    if config.images:
        if not isinstance(frame.cameras, Mapping) or set(frame.cameras) != set(config.cameras):
            given = list(frame.cameras) if isinstance(frame.cameras, Mapping) else type(frame.cameras).__name__
            raise FrameError(f"frame.cameras has {given}; expected a dict of exactly {list(config.cameras)}.")
        cameras = {name: _camera(f"frame.cameras[{name!r}]", c, config.images) for name, c in frame.cameras.items()}
    points = _points(frame.points) if config.point_range else None
    timestamp, pose = checks.seconds("frame.timestamp", frame.timestamp), checks.rigid("frame.pose", frame.pose)
    return Frame(timestamp, pose, cameras, points, frame.scene)


def _camera(field: str, camera: Camera, images: ImageConfig) -> Camera:
    if not isinstance(camera, Camera):
        raise FrameError(f"{field} is {type(camera).__name__}; expected a bevperc.Camera.")
    image, expected = _array(camera.image), f"uint8{[*images.source_size, 3]}"
    if _describe(image) != expected:
        raise FrameError(f"{field}.image is {_describe(image)}; expected RGB {expected}.")
    intrinsics = checks.intrinsics(f"{field}.intrinsics", camera.intrinsics)
    return Camera(image, intrinsics, checks.rigid(f"{field}.extrinsics", camera.extrinsics))


def _points(value: Array | None) -> Array:
    points = _array(value)
    if points.ndim != 2 or points.shape[1] != POINT_COLUMNS or not _describe(points).startswith("float"):
        raise FrameError(
            f"frame.points is {None if value is None else _describe(points)}; expected floats [n, {POINT_COLUMNS}]: "
            "x, y, z, intensity and time lag. bevperc.SweepBuffer makes that from scans."
        )
    lags = abs(points[:, 4])
    if ((lags > LONGEST_LAG) & (lags < float("inf"))).any():
        raise FrameError(
            f"frame.points has values over {LONGEST_LAG:g} in its fifth column; expected each point's age in seconds, "
            "not a ring index. bevperc.SweepBuffer fills it in."
        )
    return points


def _array(value: Array) -> Array:
    if hasattr(value, "__cuda_array_interface__"):
        array = torch.as_tensor(value)
    elif hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == DLPACK_CUDA:
        array = torch.from_dlpack(value)
    else:
        return checks.on_host(value)
    torch.cuda.synchronize(array.device)  # Any stream may still be writing it.
    return array


def _describe(array: Array) -> str:
    return f"{str(array.dtype).removeprefix('torch.')}{list(array.shape)}"
