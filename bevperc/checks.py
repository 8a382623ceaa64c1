"""Checks on the numbers that a caller gives us. Each error names the field, what came and what was expected."""

import reprlib
from numbers import Real
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from bevperc.errors import FrameError

LATEST_TIMESTAMP = 1e11  # Seconds: the year 5138. Today's stamps in milliseconds are past it.
RIGID_TOLERANCE = 1e-2  # Admits a rotation written with three decimals.


def on_host(value: Any, field: str = "An array") -> np.ndarray:
    try:
        if hasattr(value, "detach"):
            return value.detach().cpu().numpy()
        only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        return np.from_dlpack(value) if only_dlpack else np.asarray(value)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise FrameError(f"{field} is a {type(value).__name__} that NumPy cannot read ({error}).") from error


def numbers(field: str, value: ArrayLike, expected: str) -> np.ndarray:
    """A float64 copy, so that the caller may reuse its own."""
    array = on_host(value, field)
    if array.dtype.kind not in "fiu":
        raise FrameError(f"{field} is {reprlib.repr(value)}; expected {expected}.")
    if not np.isfinite(array).all():
        raise FrameError(f"{field} holds NaN or infinity; expected {expected}.")
    return array.astype(np.float64)


def seconds(field: str, value: object) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not -LATEST_TIMESTAMP <= cast(float, value) <= LATEST_TIMESTAMP
    ):
        raise FrameError(f"{field} is {value!r}; expected a number of seconds.")
    if isinstance(value, np.float32 | np.float16) and np.spacing(abs(value)) > 1e-3:
        raise FrameError(
            f"{field} is a {value.dtype}, which at {value} cannot tell milliseconds apart; expected a float64."
        )
    return float(value)


def intrinsics(field: str, value: ArrayLike) -> np.ndarray:
    matrix = _matrix(field, value, 3)
    if min(matrix[0, 0], matrix[1, 1]) <= 0 or np.abs([matrix[1, 0], *matrix[2] - [0, 0, 1]]).max() > 1e-6:
        raise FrameError(
            f"{field} is {matrix.tolist()}; expected [[fx, 0, cx], [0, fy, cy], [0, 0, 1]] with positive fx and fy."
        )
    return matrix


def rigid(field: str, value: ArrayLike) -> np.ndarray:
    matrix = _matrix(field, value, 4)
    rotation = matrix[:3, :3]
    is_rotation = np.abs(rotation @ rotation.T - np.eye(3)).max() < RIGID_TOLERANCE and np.linalg.det(rotation) > 0
    if not is_rotation or np.abs(matrix[3] - [0, 0, 0, 1]).max() > 1e-6:
        raise FrameError(
            f"{field} is {matrix.round(4).tolist()}; expected a rotation with the translation in the last column, "
            "above the row [0, 0, 0, 1]."
        )
    return matrix


def _matrix(field: str, value: ArrayLike, size: int) -> np.ndarray:
    expected = f"a {size}x{size} matrix of finite numbers"
    if (matrix := numbers(field, value, expected)).shape != (size, size):
        raise FrameError(f"{field} has shape {list(matrix.shape)}; expected {expected}.")
    return matrix
