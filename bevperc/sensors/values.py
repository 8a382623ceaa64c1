"""Checks on the numbers that a caller gives us. Each error names the field, what came and what was expected.

Small matrices are tested as Python floats, which is several times faster than as many calls into NumPy.
"""

import math
import reprlib
from numbers import Real
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from bevperc.errors import FrameError

LATEST_TIMESTAMP = 1e11  # Seconds: the year 5138. Today's stamps in milliseconds are past it.
MAX_FLOAT32_POSITION = 2.0**16  # Metres. Beyond, its steps are 8 mm or more, which shows in velocities.
RIGID_TOLERANCE = 1e-2  # Admits a rotation written with three decimals.


def on_host(value: Any, field: str = "An array") -> np.ndarray:
    if type(value) is np.ndarray:
        return value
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
    array = array.astype(np.float64)
    if not all(map(math.isfinite, array.ravel().tolist())):
        raise FrameError(f"{field} holds NaN or infinity; expected {expected}.")
    return array


def file_bytes(field: str, value: Any) -> bytes:
    try:
        return value if isinstance(value, bytes) else bytes(memoryview(value))
    except TypeError as error:
        raise FrameError(f"{field} is {type(value).__name__}; expected the bytes of a compressed image.") from error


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
    (fx, _, _), (below, fy, _), last_row = matrix.tolist()
    if min(fx, fy) <= 0 or math.dist([below, *last_row], (0, 0, 0, 1)) > 1e-6:
        raise FrameError(
            f"{field} is {matrix.tolist()}; expected [[fx, 0, cx], [0, fy, cy], [0, 0, 1]] with positive fx and fy."
        )
    return matrix


def rigid(field: str, value: ArrayLike) -> np.ndarray:
    matrix = _matrix(field, value, 4)
    (a, b, c, _), (d, e, f, _), (g, h, i, _), last_row = matrix.tolist()
    lengths = a * a + b * b + c * c - 1, d * d + e * e + f * f - 1, g * g + h * h + i * i - 1
    angles = a * d + b * e + c * f, a * g + b * h + c * i, d * g + e * h + f * i
    determinant = a * (e * i - f * h) + b * (f * g - d * i) + c * (d * h - e * g)
    is_rotation = max(map(abs, lengths + angles)) < RIGID_TOLERANCE and determinant > 0
    if not is_rotation or math.dist(last_row, (0, 0, 0, 1)) > 1e-6:
        raise FrameError(
            f"{field} is {matrix.round(4).tolist()}; expected a rotation with the translation in the last column, "
            "above the row [0, 0, 0, 1]."
        )
    return matrix


def pose(field: str, value: ArrayLike) -> np.ndarray:
    """A rigid transform whose position has not been rounded to float32 at the size of map coordinates."""
    matrix = rigid(field, value)
    if (furthest := max(map(abs, matrix[:3, 3].tolist()))) > MAX_FLOAT32_POSITION:
        # In float64, the cosine of an arbitrary heading is never also a float32, unless it came from one.
        was_cast = (matrix == matrix.astype(np.float32)).all() and (matrix[:3, :3] * 256 % 1).any()
        if was_cast or on_host(value).dtype in (np.float32, np.float16):
            raise FrameError(
                f"{field} has been rounded to float32, whose steps at {furthest:.0f} m are "
                f"{np.spacing(np.float32(furthest)):g} m. Keep poses in float64, or subtract a nearby origin first."
            )
    return matrix


def _matrix(field: str, value: ArrayLike, size: int) -> np.ndarray:
    expected = f"a {size}x{size} matrix of finite numbers"
    if (matrix := numbers(field, value, expected)).shape != (size, size):
        raise FrameError(f"{field} has shape {list(matrix.shape)}; expected {expected}.")
    return matrix
