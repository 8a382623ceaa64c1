"""Checks a caller's frame before it can touch any state."""

from collections.abc import Mapping

from bevperc import checks
from bevperc.config import PointConfig, View
from bevperc.errors import FrameError
from bevperc.frame import MOST_POINTS, Array, Camera, Frame
from bevperc.runtime.arrays import borrow, describe
from bevperc.runtime.lens import rectified

LONGEST_AGE = 10.0  # Seconds. A ring index, which raw scans have in this column, goes to 15 or more.
AGE_SAMPLING = 61  # A wrong column is wrong throughout. A prime, so as not to keep meeting one ring.


def checked(frame: Frame, views: Mapping[str, View], cloud: PointConfig | None) -> Frame:
    """What the model reads of the frame: its own float64 matrices, and NumPy arrays or GPU tensors."""
    if not isinstance(frame, Frame):
        raise FrameError(f"Expected a bevperc.Frame, got {type(frame).__name__}.")
    timestamp, pose = checks.seconds("frame.timestamp", frame.timestamp), checks.rigid("frame.pose", frame.pose)
    if not isinstance(frame.scene, str | int | None):
        raise FrameError(f"frame.scene is {type(frame.scene).__name__}; expected a name, or None.")
    if views and (not isinstance(frame.cameras, Mapping) or set(frame.cameras) != set(views)):
        given = list(frame.cameras) if isinstance(frame.cameras, Mapping) else type(frame.cameras).__name__
        raise FrameError(
            f"frame.cameras has {given}; expected a dict of exactly {list(views)}. Give None for one with no image."
        )
    cameras = {name: _camera(f"frame.cameras[{name!r}]", frame.cameras[name], view) for name, view in views.items()}
    return Frame(timestamp, pose, cameras, _points(frame.points, cloud) if cloud else None, frame.scene)


def _camera(field: str, camera: Camera | None, view: View) -> Camera | None:
    if camera is None:
        return None
    if not isinstance(camera, Camera):
        raise FrameError(f"{field} is {type(camera).__name__}; expected a bevperc.Camera, or None.")
    image, expected = borrow(f"{field}.image", camera.image), f"uint8{[*view.source_size, 3]}"
    if describe(image) != expected:
        given = None if camera.image is None else describe(image)
        raise FrameError(f"{field}.image is {given}; expected RGB {expected}, the size that it was exported for.")
    intrinsics = checks.intrinsics(f"{field}.intrinsics", camera.intrinsics)
    if not 0 <= intrinsics[0, 2] <= view.source_size[1] < 100 * intrinsics[0, 0]:  # Normalised, or for another size.
        raise FrameError(f"{field}.intrinsics is {intrinsics.tolist()}; expected it in the pixels of {expected}.")
    extrinsics = checks.rigid(f"{field}.extrinsics", camera.extrinsics)
    if camera.distortion is not None:
        image = rectified(f"{field}.distortion", image, intrinsics, camera.distortion)
    return Camera(image, intrinsics, extrinsics)


def _points(value: Array | None, cloud: PointConfig) -> Array:
    points = borrow("frame.points", value)
    if points.ndim != 2 or points.shape[1] != len(cloud.columns) or not describe(points).startswith("float"):
        raise FrameError(
            f"frame.points is {None if value is None else describe(points)}; expected {cloud.layout}. "
            "Engine.sweep_buffer() makes that from scans."
        )
    if len(points) > MOST_POINTS:
        raise FrameError(f"frame.points has {len(points)} points; expected at most {MOST_POINTS}.")
    if cloud.age_column is not None:
        ages = abs(points[:: AGE_SAMPLING if len(points) > AGE_SAMPLING**2 else 1, cloud.age_column])
        if ((ages > LONGEST_AGE) & (ages < float("inf"))).any():
            raise FrameError(
                f"frame.points[:, {cloud.age_column}] has values over {LONGEST_AGE:g}; expected each point's age in "
                "seconds, not a ring index or a timestamp. Engine.sweep_buffer() fills it in."
            )
    return points
