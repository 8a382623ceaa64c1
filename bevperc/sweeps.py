"""Accumulating single LiDAR scans into the cloud that a model reads."""

from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bevperc import checks
from bevperc.errors import FrameError
from bevperc.frame import LONGEST_GAP, POINT_COLUMNS

OWN_ROOF = 1.0  # Metres. Earlier scans lose the points this close in both x and y: they would trail the vehicle.


class _Scan(NamedTuple):
    points: np.ndarray
    away_from_roof: np.ndarray
    timestamp: float
    pose: np.ndarray


class SweepBuffer:
    """Keeps the newest scan and up to `sweeps` before it. The published models were trained with nine."""

    def __init__(self, sweeps: int = 9) -> None:
        self._sweeps = sweeps
        self._scans: deque[_Scan] = deque(maxlen=sweeps + 1)

    def add(self, scan: ArrayLike, timestamp: float, pose: ArrayLike) -> None:
        """`scan` is `[n, 4 or more]`: x, y, z and intensity in the reference axes, which `pose` places in the world.

        Earlier scans are forgotten if time has gone backwards, or forwards by more than two seconds.
        """
        points = checks.on_host(scan)
        if points.ndim != 2 or points.shape[1] < 4 or points.dtype.kind != "f":
            raise FrameError(f"scan is {points.dtype}{list(points.shape)}; expected floats [n, 4]: x, y, z, intensity.")
        points = points[:, :4].astype(np.float32)
        on_roof = (np.abs(points[:, 0]) < OWN_ROOF) & (np.abs(points[:, 1]) < OWN_ROOF)
        newest = _Scan(points, points[~on_roof], checks.seconds("timestamp", timestamp), checks.rigid("pose", pose))
        if self._scans and not 0 <= newest.timestamp - self._scans[0].timestamp <= LONGEST_GAP:
            self.reset()
        self._scans.appendleft(newest)

    def points(self) -> np.ndarray:
        """`Frame.points` for the newest scan's moment: that scan, then the earlier ones moved into its axes."""
        if not self._scans:
            raise FrameError("The sweep buffer is empty. Add a scan first.")
        newest, *earlier = self._scans
        earlier = earlier or [newest] * self._sweeps  # Training padded a lone scan with copies of itself.
        cloud = np.zeros((len(newest.points) + sum(len(s.away_from_roof) for s in earlier), POINT_COLUMNS), np.float32)
        end = len(newest.points)
        cloud[:end, :4] = newest.points
        world_to_newest = np.linalg.inv(newest.pose)
        for scan in earlier:
            part = cloud[end : end + len(scan.away_from_roof)]
            end += len(part)
            part[:, :4], part[:, 4] = scan.away_from_roof, newest.timestamp - scan.timestamp
            if scan is not newest:
                to_newest = world_to_newest @ scan.pose
                # Rounded after the rotation and again after the translation, as in training.
                part[:, :3] = part[:, :3] @ to_newest[:3, :3].T
                part[:, :3] += to_newest[:3, 3]
        return cloud

    def reset(self) -> None:
        self._scans.clear()
