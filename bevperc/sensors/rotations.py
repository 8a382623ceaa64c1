"""Quaternions, with w last as in ROS and SciPy."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation


def rigid_transform(quaternion: ArrayLike, translation: ArrayLike) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_quat(quaternion).as_matrix(), translation
    return matrix


def heading_quaternions(yaws: np.ndarray, transform: np.ndarray | None = None) -> np.ndarray:
    """`[n, 4]`: the turns about z by `yaws`, as seen from the axes that a 4x4 `transform` leads to."""
    if not len(yaws):
        return np.empty((0, 4))
    turns = Rotation.from_rotvec(np.outer(yaws, [0, 0, 1]))
    return (turns if transform is None else Rotation.from_matrix(transform[:3, :3]) * turns).as_quat()


def yaws_of(quaternions: np.ndarray) -> np.ndarray:
    """Where each one's x axis points, on the ground."""
    x, y, _ = (Rotation.from_quat(quaternions).apply([1, 0, 0]) if len(quaternions) else np.empty((0, 3))).T
    return np.arctan2(y, x)
