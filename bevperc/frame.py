"""What a caller hands to the engine."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import ArrayLike

POINT_COLUMNS = 5
LONGEST_GAP = 2.0  # Seconds. After a longer one, earlier frames and scans no longer count.

Array = Any  # A NumPy array, a tensor, or a GPU array with DLPack or `__cuda_array_interface__`.


@dataclass
class Camera:
    image: Array
    """uint8 `[height, width, 3]` in RGB order (OpenCV reads BGR), free of lens distortion."""
    intrinsics: ArrayLike
    """3x3, in the pixels of `image`."""
    extrinsics: ArrayLike
    """4x4, from the camera's axes (x right, y down, z forward) to the frame's reference axes."""


@dataclass
class Frame:
    """One moment's sensor data.

    The reference axes must be those the model was trained on. The published weights use nuScenes'
    `LIDAR_TOP` (x right, y forward, z up), which are not ROS's.
    """

    timestamp: float
    """In seconds."""
    pose: ArrayLike
    """4x4, from the reference axes to any fixed world axes."""
    cameras: Mapping[str, Camera] = field(default_factory=dict)
    points: Array | None = None
    """`[n, 5]`: x, y, z, intensity (0 to 255) and age in seconds; see `SweepBuffer`. Camera-only models ignore it."""
    scene: str | None = None
    """The stream forgets its history whenever this changes."""
