"""Removing lens distortion, since the models' geometry is a pinhole's."""

import functools

import numpy as np
import torch
from torch import Tensor

from bevperc.config.model import MAX_CAMERAS
from bevperc.errors import FrameError
from bevperc.frame import Camera
from bevperc.sensors import values
from bevperc_plugins import remap_pixels

COEFFICIENT_COUNTS = (5, 8, 12, 14)  # Four could as well be a fisheye's, which mean something else.
FISHEYE_COEFFICIENTS = 4

Numbers = tuple[float, ...]


def lens_coefficients(field: str, camera: Camera) -> Numbers | None:
    """None for a pinhole. A fisheye whose coefficients are all zero is not one."""
    if camera.distortion is None and not camera.fisheye:
        return None
    given = camera.distortion if camera.distortion is not None else ()
    coefficients = tuple(values.numbers(field, given, "OpenCV's distortion coefficients").ravel().tolist())
    if camera.fisheye:
        if len(coefficients) != FISHEYE_COEFFICIENTS:
            raise FrameError(f"{field} has {len(coefficients)} numbers; expected a fisheye's k1, k2, k3, k4.")
        return coefficients
    if not any(coefficients):
        return None
    if len(coefficients) not in COEFFICIENT_COUNTS:
        raise FrameError(
            f"{field} has {len(coefficients)} numbers; expected 5, 8, 12 or 14, starting with OpenCV's k1, k2, p1, "
            "p2, k3. If yours are the first four of those, add a 0. If they are a fisheye's, say so."
        )
    return coefficients


def rectified(image: Tensor, intrinsics: np.ndarray, coefficients: Numbers) -> Tensor:
    """What a pinhole camera with the same intrinsics would have seen, as OpenCV gives it."""
    height, width, _ = image.shape
    return remap_pixels(image, *_maps(tuple(intrinsics.flat), coefficients, (width, height), image.device))


@functools.lru_cache(2 * MAX_CAMERAS)  # Drawing a frame needs them on the host as well.
def _maps(intrinsics: Numbers, coefficients: Numbers, size: tuple[int, int], device: torch.device) -> list[Tensor]:
    import cv2

    is_fisheye, matrix = len(coefficients) == FISHEYE_COEFFICIENTS, np.reshape(intrinsics, (3, 3))
    build = cv2.fisheye.initUndistortRectifyMap if is_fisheye else cv2.initUndistortRectifyMap
    maps = build(matrix, np.array(coefficients), np.eye(3), matrix, size, cv2.CV_16SC2)
    return [torch.from_numpy(table.view(np.int16)).to(device) for table in maps]
