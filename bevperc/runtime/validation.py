"""Checks a caller's frame before it can touch any state."""

import math
from collections.abc import Mapping
from numbers import Real

import numpy as np
import torch
from numpy.typing import ArrayLike

from bevperc.config import Config
from bevperc.errors import FrameError
from bevperc.frame import Array, Camera, Frame

LATEST_TIMESTAMP = 1e11  # Seconds: the year 5138. Today's stamps in milliseconds are past it.
RIGID_TOLERANCE = 1e-2  # Admits a rotation written with three decimals.
DLPACK_CUDA = 2


def checked(frame: Frame, config: Config) -> Frame:
    """The frame with its own float64 matrices, and each image as a NumPy array or a GPU tensor."""
    if not isinstance(frame, Frame):
        raise FrameError(f"Expected a bevperc.Frame, got {type(frame).__name__}.")
    if not isinstance(frame.cameras, Mapping) or set(frame.cameras) != set(config.cameras):
        given = list(frame.cameras) if isinstance(frame.cameras, Mapping) else type(frame.cameras).__name__
        raise FrameError(f"frame.cameras has {given}; expected a dict of exactly {list(config.cameras)}.")
    cameras = {name: _camera(f"cameras[{name!r}]", frame.cameras[name], config) for name in config.cameras}
    return Frame(_timestamp(frame.timestamp), _rigid("pose", frame.pose), cameras, frame.points, frame.scene)


def _timestamp(value: object) -> float:
    if not isinstance(value, Real) or not math.isfinite(value) or abs(float(value)) > LATEST_TIMESTAMP:
        raise FrameError(f"frame.timestamp is {value!r}; expected a number of seconds.")
    return float(value)


def _camera(field: str, camera: Camera, config: Config) -> Camera:
    if not isinstance(camera, Camera):
        raise FrameError(f"frame.{field} is {type(camera).__name__}; expected a bevperc.Camera.")
    image, expected = _array(camera.image), [*config.images.source_size, 3]
    dtype = str(image.dtype).removeprefix("torch.")
    if dtype != "uint8" or list(image.shape) != expected:
        raise FrameError(f"frame.{field}.image is {dtype}{list(image.shape)}; expected RGB uint8{expected}.")
    intrinsics = _matrix(f"{field}.intrinsics", camera.intrinsics, 3)
    if min(intrinsics[0, 0], intrinsics[1, 1]) <= 0 or np.abs(intrinsics[2] - [0, 0, 1]).max() > 1e-6:
        raise FrameError(
            f"frame.{field}.intrinsics is {intrinsics.tolist()}; expected [[fx, 0, cx], [0, fy, cy], [0, 0, 1]] "
            "with positive fx and fy."
        )
    return Camera(image, intrinsics, _rigid(f"{field}.extrinsics", camera.extrinsics))


def _array(value: Array) -> Array:
    if hasattr(value, "__cuda_array_interface__"):
        return torch.as_tensor(value)
    if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == DLPACK_CUDA:
        return torch.from_dlpack(value)
    return _on_host(value)


def _on_host(value: Array) -> np.ndarray:
    return value.numpy(force=True) if isinstance(value, torch.Tensor) else np.asarray(value)


def _matrix(field: str, value: ArrayLike, size: int) -> np.ndarray:
    expected = f"expected a {size}x{size} matrix of finite numbers"
    try:
        matrix = _on_host(value).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise FrameError(f"frame.{field} is {value!r}; {expected}.") from error
    if matrix.shape != (size, size):
        raise FrameError(f"frame.{field} has shape {list(matrix.shape)}; {expected}.")
    if not np.isfinite(matrix).all():
        raise FrameError(f"frame.{field} holds NaN or infinity; {expected}.")
    return matrix


def _rigid(field: str, value: ArrayLike) -> np.ndarray:
    matrix = _matrix(field, value, 4)
    rotation = matrix[:3, :3]
    is_rotation = np.abs(rotation @ rotation.T - np.eye(3)).max() < RIGID_TOLERANCE and np.linalg.det(rotation) > 0
    if not is_rotation or np.abs(matrix[3] - [0, 0, 0, 1]).max() > 1e-6:
        raise FrameError(
            f"frame.{field} is {matrix.round(4).tolist()}; expected a rotation with the translation in the last "
            "column, above the row [0, 0, 0, 1]."
        )
    return matrix
