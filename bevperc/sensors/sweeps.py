"""Accumulating single LiDAR scans into the cloud that a model reads."""

import logging
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ValidationError

from bevperc.config import PointConfig, describe
from bevperc.errors import ConfigError, FrameError
from bevperc.sensors import values
from bevperc.sensors.continuity import Moment

logger = logging.getLogger(__name__)

OWN_ROOF = 1.0  # Metres. Earlier scans lose the points this close in both x and y: they would trail the vehicle.
PUBLISHED = PointConfig()


class _Scan(NamedTuple):
    moment: Moment
    points: np.ndarray
    as_sweep: np.ndarray


class SweepBuffer:
    """Keeps the newest scan and up to `sweeps` before it.

    The defaults are the published models'. `Engine.sweep_buffer` makes one with a bundle's own settings.
    """

    def __init__(
        self,
        sweeps: int = PUBLISHED.sweeps,
        *,
        columns: Sequence[str | int] = PUBLISHED.columns,
        drop_close: bool = PUBLISHED.drop_close,
        pad_lone_scan: bool = PUBLISHED.pad_lone_scan,
    ) -> None:
        settings = {"sweeps": sweeps, "columns": columns, "drop_close": drop_close, "pad_lone_scan": pad_lone_scan}
        try:
            self._config = PointConfig.model_validate(settings)
        except ValidationError as error:
            raise ConfigError(f"SweepBuffer: {describe(error)}") from error
        self._scans: deque[_Scan] = deque(maxlen=sweeps + 1)

    def add(self, scan: ArrayLike, timestamp: float, pose: ArrayLike) -> None:
        """`scan` is x, y, z, intensity and any further columns, in the reference axes that `pose` places in the world.

        Earlier scans are forgotten if time has gone backwards or on by over two seconds, or the pose has jumped.
        """
        raw, sources = values.on_host(scan, "scan"), self._config.scan_columns
        needed = 1 + max(column for column in sources if column is not None)
        if raw.ndim != 2 or raw.shape[1] < needed or raw.dtype.kind != "f":
            names = "x, y, z" + ", intensity" * (needed > 3) + " and further columns" * (needed > 4)
            raise FrameError(f"scan is {raw.dtype}{list(raw.shape)}; expected floats [n, {needed}]: {names}.")
        moment = Moment(values.seconds("timestamp", timestamp), values.rigid("pose", pose))
        points = np.zeros((len(raw), len(sources)), np.float32)
        for index, column in enumerate(sources):
            if column is not None:
                points[:, index] = raw[:, column]
        on_roof = (np.abs(points[:, 0]) < OWN_ROOF) & (np.abs(points[:, 1]) < OWN_ROOF)
        if self._scans and self._config.sweeps and (reason := moment.break_since(self._scans[0].moment)):
            logger.warning("%s, so the earlier scans were forgotten.", reason)
            self.reset()
        self._scans.appendleft(_Scan(moment, points, points[~on_roof] if self._config.drop_close else points))

    def points(self) -> np.ndarray:
        """`Frame.points` for the newest scan's moment: that scan, then the earlier ones moved into its axes."""
        if not self._scans:
            raise FrameError("The sweep buffer is empty. Add a scan first.")
        newest, *earlier = self._scans
        if not earlier and self._config.pad_lone_scan:
            earlier = [newest] * self._config.sweeps
        cloud, end = np.concatenate([newest.points, *(scan.as_sweep for scan in earlier)]), len(newest.points)
        for scan in earlier:
            part = cloud[end : end + len(scan.as_sweep)]
            end += len(part)
            if (age := self._config.age_column) is not None:
                part[:, age] = newest.moment.timestamp - scan.moment.timestamp
            if scan is not newest:
                to_newest = newest.moment.axes_from(scan.moment)
                # Rounded after the rotation and again after the translation, as in training.
                part[:, :3] = part[:, :3] @ to_newest[:3, :3].T
                part[:, :3] += to_newest[:3, 3]
        return cloud

    def reset(self) -> None:
        self._scans.clear()
