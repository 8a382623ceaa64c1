"""Removing lens distortion, since the models' geometry is a pinhole's."""

import functools

import numpy as np
from numpy.typing import ArrayLike

from bevperc.config.model import MAX_CAMERAS
from bevperc.errors import FrameError
from bevperc.frame import Array
from bevperc.sensors import values

COEFFICIENT_COUNTS = (5, 8, 12, 14)  # Four could as well be a fisheye's, which mean something else.


def rectified(field: str, image: Array, intrinsics: np.ndarray, distortion: ArrayLike) -> Array:
    """What a pinhole camera with the same intrinsics would have seen, as `cv2.undistort` gives it."""
    coefficients = values.numbers(field, distortion, "OpenCV's distortion coefficients").ravel()
    if not coefficients.any():
        return image
    if len(coefficients) not in COEFFICIENT_COUNTS:
        raise FrameError(
            f"{field} has {len(coefficients)} numbers; expected 5, 8, 12 or 14, starting with OpenCV's k1, k2, p1, "
            "p2, k3. If yours are the first four of those, add a 0. A fisheye's images must be rectified beforehand."
        )
    if not isinstance(image, np.ndarray):
        raise FrameError(f"{field} is set for an image on the GPU. Rectify it there, and give no distortion.")
    try:
        import cv2
    except ImportError as error:
        raise FrameError(f"{field} needs OpenCV ({error}). Install bevperc's `lens` extra.") from error
    return cv2.remap(image, *_maps(tuple(intrinsics.flat), tuple(coefficients), image.shape[:2]), cv2.INTER_LINEAR)


@functools.lru_cache(MAX_CAMERAS)
def _maps(intrinsics: tuple[float, ...], coefficients: tuple[float, ...], size: tuple[int, int]) -> tuple[Array, Array]:
    import cv2

    matrix = np.reshape(intrinsics, (3, 3))
    return cv2.initUndistortRectifyMap(matrix, np.array(coefficients), np.eye(3), matrix, size[::-1], cv2.CV_16SC2)
