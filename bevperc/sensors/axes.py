"""Between a model's own axes and the vehicle's, which are ROS's `base_link`."""

import math
from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from bevperc.config.model import Reference
from bevperc.errors import ConfigError
from bevperc.frame import Array
from bevperc.result import Map, Result
from bevperc.sensors.geometry import inverse
from bevperc.sensors.rotations import rigid_transform

UNKNOWN = (
    "Vehicle axes need to know where this model's own axes sit on the vehicle. Export it again with `reference` in "
    "its config, in metres and degrees from base_link. For a model trained in nuScenes' LIDAR_TOP, that is "
    "`reference: {x: 0.94, z: 1.84, yaw: -90}`; for one trained in base_link, `reference: {}`."
)


def model_to_vehicle(reference: Reference | None) -> np.ndarray:
    if reference is None:
        raise ConfigError(UNKNOWN)
    turn = Rotation.from_euler("xyz", [reference.roll, reference.pitch, reference.yaw], degrees=True)
    # Rounded, so that a quarter turn is exact and moves no point to another voxel.
    return rigid_transform(turn.as_quat(), [reference.x, reference.y, reference.z]).round(12)


def move_points(points: Array, transform: np.ndarray) -> None:
    """In place, in an array or a tensor: x, y and z go into the axes that `transform` leads to.

    It is not a matrix product, which would wake a host's threads, and which a GPU might round to TF32.
    """
    moved = [
        sum((points[:, axis] * weight for axis, weight in enumerate(weights) if weight), offset)
        for *weights, offset in transform[:3].tolist()
    ]
    for axis, column in enumerate(moved):
        points[:, axis] = column


def moved_result(result: Result, transform: np.ndarray) -> Result:
    """Its boxes and its map. The outputs of a user's own head stay as they are."""
    return replace(
        result,
        boxes=None if result.boxes is None else result.boxes.transformed(transform),
        map=result.map and moved_map(result.map, transform),
    )


def moved_map(grid: Map, transform: np.ndarray) -> Map:
    """The same cells after a quarter turn. After any other, the nearest ones, on a grid that holds them all."""
    angle = math.atan2(transform[1, 0], transform[0, 0])
    cos, sin, shape = math.cos(angle), math.sin(angle), np.array(grid.probabilities.shape[1:])
    planar = np.array([[cos, -sin, transform[0, 3]], [sin, cos, transform[1, 3]], [0, 0, 1]])
    ends = grid.corner + np.array([(0, 0), (0, 1), (1, 0), (1, 1)]) * shape * grid.cell
    ends = (ends @ planar[:2, :2].T + planar[:2, 2]).round(9)
    x, y = ends.min(0).tolist()
    if math.isclose(quarters := angle / (math.pi / 2), round(quarters), abs_tol=1e-9):
        return replace(grid, probabilities=np.rot90(grid.probabilities, round(quarters), (1, 2)).copy(), corner=(x, y))
    counts = np.ceil(np.ptp(ends, axis=0) / grid.cell).astype(int)
    centers, back = (np.moveaxis(np.indices(counts), 0, -1) + 0.5) * grid.cell + (x, y), inverse(planar)
    cells = np.floor((centers @ back[:2, :2].T + back[:2, 2] - grid.corner) / grid.cell).astype(int)
    rows, columns = np.moveaxis(cells.clip(0, shape - 1), -1, 0)
    is_known = ((cells >= 0) & (cells < shape)).all(-1)
    return replace(grid, probabilities=grid.probabilities[:, rows, columns] * is_known, corner=(x, y))
