"""What a caller hands to the engine."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from numpy.typing import ArrayLike

MAX_POINTS = 2**24  # In one frame.
NUSCENES_CAMERAS = ("CAM_FRONT", "CAM_FRONT_RIGHT", "CAM_FRONT_LEFT", "CAM_BACK", "CAM_BACK_LEFT", "CAM_BACK_RIGHT")

Array = Any  # A NumPy array, a tensor, or a GPU array with DLPack or `__cuda_array_interface__`.

WarningKind = Literal[
    "masked_camera",
    "no_points",
    "stale_points",
    "points_not_finite",
    "voxels_dropped",
    "history_reset",
    "sweeps_reset",
    "repeated_timestamp",
    "unreadable_file",
    "stale_sensor",
    "late_reading",
    "no_pose",
    "intensity_range",
]
Axes = Literal["model", "vehicle"]
LIDAR = "lidar"  # The `sensor` of a warning about the cloud.


class FrameWarning(str):
    """A sentence for a person. A program can test its `kind`, and which `sensor` it is about, if any."""

    kind: WarningKind
    sensor: str | None

    def __new__(cls, text: str, kind: WarningKind, sensor: str | None = None) -> "FrameWarning":
        warning = super().__new__(cls, text)
        warning.kind, warning.sensor = kind, sensor
        return warning

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return FrameWarning, (str(self), self.kind, self.sensor)


@dataclass
class Camera:
    image: Array
    """uint8 `[height, width, 3]` in RGB order (OpenCV reads BGR), unless `encoding` says otherwise."""
    intrinsics: ArrayLike
    """3x3, in the pixels of `image`."""
    extrinsics: ArrayLike
    """4x4, from the camera's axes (x right, y down, z forward) to the frame's reference axes."""
    distortion: ArrayLike | None = None
    """OpenCV's k1, k2, p1, p2, k3 and any further coefficients. The image is rectified, keeping `intrinsics`."""
    encoding: str = "rgb8"
    """ROS's name for the pixel format, such as bgr8, nv12 or bayer_rggb8. With jpeg or png, `image` is the bytes."""
    fisheye: bool = False
    """Whether `distortion` is the k1 to k4 of OpenCV's fisheye model, which ROS calls equidistant."""


@dataclass
class Frame:
    """One moment's sensor data.

    The reference axes are the model's own, unless the engine or the frame says that they are the vehicle's. The
    published weights' own are nuScenes' `LIDAR_TOP` (x right, y forward, z up), which are not ROS's.
    """

    timestamp: float
    """In seconds."""
    pose: ArrayLike
    """4x4, from the reference axes to any fixed world axes."""
    cameras: Mapping[str, Camera | None] = field(default_factory=dict)
    """Every camera of the bundle. One that is None is masked for this frame."""
    points: Array | None = None
    """The columns of training; for the published models x, y, z, intensity and age. See `SweepBuffer`."""
    scene: str | None = None
    """The stream forgets its history whenever this changes."""
    id: str | None = None
    """What a source calls this frame. The engine does not read it."""
    warnings: tuple[FrameWarning, ...] = ()
    """What went wrong in making this frame. They are passed on in its result."""
    axes: Axes | None = None
    """Which the reference axes are, for this frame and its result. By default, as the engine was told."""
