"""Accumulating single LiDAR scans into the cloud that a model reads."""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ValidationError

from bevperc.config import PointConfig, describe
from bevperc.errors import ConfigError, FrameError
from bevperc.frame import LIDAR, FrameWarning
from bevperc.sensors import values
from bevperc.sensors.continuity import Moment

OWN_ROOF = 1.0  # Metres. Earlier scans lose the points this close in both x and y: they would trail the vehicle.
PUBLISHED = PointConfig()


class Accumulation(NamedTuple):
    config: PointConfig
    timestamp: float | None = None  # That of the newest scan.
    warnings: tuple[FrameWarning, ...] = ()


class Cloud(np.ndarray):
    """Points that remember how they were accumulated, so that the engine can tell if they are stale or unsuited."""

    accumulation: Accumulation | None = None

    def __array_finalize__(self, source: Any) -> None:
        self.accumulation = getattr(source, "accumulation", None)

    def __array_wrap__(self, array: np.ndarray, *_: Any) -> Any:
        """What is computed from a cloud is a plain array or number."""
        return array if array is self else np.asarray(array)[()]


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
        self._warnings: list[FrameWarning] = []
        self._was_read = False

    def add(self, scan: ArrayLike, timestamp: float, pose: ArrayLike) -> FrameWarning | None:
        """`scan` is x, y, z, intensity and any further columns, in the reference axes that `pose` places in the world.

        Earlier scans are forgotten if time has gone backwards or on by over two seconds, or the pose has jumped.
        That is returned as a warning, and the next frame's result has it too.
        """
        raw, sources = values.on_host(scan, "scan"), self._config.scan_columns
        needed = 1 + max(column for column in sources if column is not None)
        if raw.ndim != 2 or raw.shape[1] < needed or raw.dtype.kind != "f":
            names = "x, y, z" + ", intensity" * (needed > 3) + " and further columns" * (needed > 4)
            raise FrameError(f"scan is {raw.dtype}{list(raw.shape)}; expected floats [n, {needed}]: {names}.")
        moment = Moment(values.seconds("timestamp", timestamp), values.pose("pose", pose))
        points = np.zeros((len(raw), len(sources)), np.float32)
        for index, column in enumerate(sources):
            if column is not None:
                points[:, index] = raw[:, column]
        on_roof = (np.abs(points[:, 0]) < OWN_ROOF) & (np.abs(points[:, 1]) < OWN_ROOF)
        if self._was_read:
            self._warnings, self._was_read = [], False
        warning = None
        if self._scans and self._config.sweeps and (reason := moment.break_since(self._scans[0].moment)):
            warning = FrameWarning(f"{reason}, so the earlier scans were forgotten.", "sweeps_reset", LIDAR)
            self.reset()
            self._warnings = [warning]
        self._scans.appendleft(_Scan(moment, points, points[~on_roof] if self._config.drop_close else points))
        return warning

    def points(self) -> Cloud:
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
        stamped, self._was_read = cloud.view(Cloud), True
        stamped.accumulation = Accumulation(self._config, newest.moment.timestamp, tuple(self._warnings))
        return stamped

    def reset(self) -> None:
        self._scans.clear()
