"""What no real rig gives: the marks that the usual mistakes of axes, units and sizes leave in a frame.

Each rule rests on a guess about the rig, so it has a name by which a config's `skip_checks` turns it off.
"""

import math
from collections.abc import Collection

import numpy as np

from bevperc.config import PointConfig, View
from bevperc.config.model import Check
from bevperc.errors import FrameError
from bevperc.sensors.continuity import LONGEST_GAP

MAX_ROLL, MAX_TILT_UP = math.radians(37), math.radians(45)
MAX_CAMERA_DISTANCE = 50.0  # Metres from the origin of the reference axes.
MAX_OFF_CENTRE = (0.15, 0.45)  # Shares of the width and height. Cropping off the sky or the bonnet is common.
LARGE_CLOUD = 1000  # Points.
MIN_AGE_LIMIT = 10.0  # Seconds. A ring index, which raw scans have in that column, goes to 15 or more.


def refuse(check: Check, skipped: Collection[Check], problem: str) -> None:
    if check not in skipped:
        raise FrameError(f"{problem} If that is right for your rig, export with `skip_checks: [{check}]`.")


def check_intrinsics(field: str, matrix: np.ndarray, view: View, skipped: Collection[Check]) -> None:
    (fx, _, cx), (_, _, cy), _ = matrix.tolist()
    height, width = view.source_size
    if width >= 100 * fx:
        raise FrameError(f"{field} is {matrix.tolist()}; expected it in the pixels of a {width}x{height} image.")
    if abs(cx / width - 0.5) > MAX_OFF_CENTRE[0] or abs(cy / height - 0.5) > MAX_OFF_CENTRE[1]:
        problem = (
            f"{field} has its principal point at ({cx:.0f}, {cy:.0f}), far from the middle of the {width}x{height} "
            f"image. It seems to be for one about {2 * cx:.0f} wide; scale it with the image."
        )
        refuse("principal_point", skipped, problem)


def check_extrinsics(field: str, matrix: np.ndarray, skipped: Collection[Check]) -> None:
    if (metres := math.hypot(*matrix[:3, 3].tolist())) > MAX_CAMERA_DISTANCE:
        problem = f"{field} puts the camera {metres:.0f} m from the origin. Give it in metres, in the reference axes."
        refuse("camera_distance", skipped, problem)
    right, down, forward, _ = matrix[2].tolist()  # How far each of the camera's axes points up.
    postures = {
        "on its side": abs(right) > math.sin(MAX_ROLL),
        "looking at the sky": forward > math.sin(MAX_TILT_UP),
        "upside down": down > 0.1,
    }
    if posture := next((name for name, holds in postures.items() if holds), None):
        problem = (
            f"{field} has the camera {posture}. Expected the transform from its optical axes (x right, y down, z "
            "forward) to the reference axes (z up): not the inverse, and not from ROS's camera_link."
        )
        refuse("camera_upright", skipped, problem)


def check_ages(sample: np.ndarray, cloud: PointConfig) -> None:
    if cloud.age_column is None or not ((ages := np.abs(sample[:, cloud.age_column])) > MIN_AGE_LIMIT).any():
        return
    ages = np.unique(ages[np.isfinite(ages)])
    oldest = ages.max(initial=0)
    if oldest > MIN_AGE_LIMIT and (oldest > cloud.sweeps * LONGEST_GAP or len(ages) > cloud.sweeps + 1):
        raise FrameError(
            f"frame.points[:, {cloud.age_column}] has values up to {oldest:g}; expected each point's age in seconds, "
            "not a ring index or a timestamp. Engine.sweep_buffer() fills it in."
        )


def check_accumulation(given: PointConfig, trained: PointConfig, skipped: Collection[Check]) -> None:
    if given.sweeps > trained.sweeps or given.columns != trained.columns:
        problem = (
            f"frame.points was accumulated from up to {given.sweeps} earlier scans, as {given.layout}. The model was "
            f"trained on {trained.sweeps}, as {trained.layout}. Use engine.sweep_buffer(), or give a reader "
            "points=engine.manifest.config.cloud."
        )
        refuse("sweeps", skipped, problem)


def check_out_of_range(xyz: np.ndarray, skipped: Collection[Check]) -> None:
    """For a cloud with no point in range."""
    returns = xyz[np.isfinite(xyz).all(1) & xyz.any(1)]
    if len(returns) >= LARGE_CLOUD:
        problem = (
            f"None of the {len(returns)} points of frame.points is in the model's range; the median is "
            f"{np.median(np.abs(returns).max(1)):.4g} from the origin. Give them in metres, in the reference axes."
        )
        refuse("points_in_range", skipped, problem)
