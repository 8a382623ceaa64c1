"""Accumulating single LiDAR scans into the cloud that a model reads."""

from collections import deque
from collections.abc import Iterable, Sequence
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

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        """What is computed from a cloud is a plain array or number."""
        return array if array is self else np.asarray(array)[()]


class Sweep(NamedTuple):
    """One scan in the model's columns."""

    moment: Moment
    points: np.ndarray
    when_earlier: np.ndarray  # What is left of them once a newer scan has come.

    @classmethod
    def of(cls, scan: np.ndarray, moment: Moment, config: PointConfig, origin: Sequence[float]) -> "Sweep":
        points = np.zeros((len(scan), len(config.columns)), np.float32)
        for index, column in enumerate(config.scan_columns):
            if column is not None:
                points[:, index] = scan[:, column]
        if not (config.drop_close and config.sweeps):
            return cls(moment, points, points)
        on_roof = (np.abs(points[:, 0] - origin[0]) < OWN_ROOF) & (np.abs(points[:, 1] - origin[1]) < OWN_ROOF)
        return cls(moment, points, points.compress(~on_roof, axis=0))


def checked_scan(field: str, scan: ArrayLike, config: PointConfig) -> np.ndarray:
    raw = values.on_host(scan, field)
    needed = 1 + max(column for column in config.scan_columns if column is not None)
    if raw.ndim != 2 or raw.shape[1] < needed or raw.dtype.kind != "f":
        names = "x, y, z" + ", intensity" * (needed > 3) + " and further columns" * (needed > 4)
        raise FrameError(f"{field} is {raw.dtype}{list(raw.shape)}; expected floats [n, {needed}]: {names}.")
    return raw


def warn_of_break(now: Moment, last: Moment, config: PointConfig) -> FrameWarning | None:
    """If the earlier scans must be forgotten."""
    if config.sweeps and (reason := now.break_since(last)):
        return FrameWarning(f"{reason}, so the earlier scans were forgotten.", "sweeps_reset", LIDAR)
    return None


def accumulate(sweeps: Iterable[Sweep], config: PointConfig) -> Cloud:
    """The first sweep, which is the newest, then the others moved into its axes."""
    newest, *earlier = sweeps
    if not earlier and config.pad_lone_scan:
        earlier = [newest] * config.sweeps
    cloud, end = np.concatenate([newest.points, *(sweep.when_earlier for sweep in earlier)]), len(newest.points)
    for sweep in earlier:
        part = cloud[end : end + len(sweep.when_earlier)]
        end += len(part)
        if (age := config.age_column) is not None:
            part[:, age] = newest.moment.timestamp - sweep.moment.timestamp
        if sweep is not newest:
            to_newest = newest.moment.axes_from(sweep.moment)
            # Rounded after the rotation and again after the translation, as in training.
            part[:, :3] = part[:, :3] @ to_newest[:3, :3].T
            part[:, :3] += to_newest[:3, 3]
    stamped = cloud.view(Cloud)
    stamped.accumulation = Accumulation(config)  # With no time, so that a caller may replay the frame at another.
    return stamped


class SweepBuffer:
    """Keeps the newest scan and up to `sweeps` before it.

    The defaults are the published models'. `Engine.sweep_buffer` makes one with a bundle's own settings.
    `origin` is the x and y of the model's own axes among the scans', around which `drop_close` drops points.
    """

    def __init__(
        self,
        sweeps: int = PUBLISHED.sweeps,
        *,
        columns: Sequence[str | int] = PUBLISHED.columns,
        drop_close: bool = PUBLISHED.drop_close,
        pad_lone_scan: bool = PUBLISHED.pad_lone_scan,
        origin: Sequence[float] = (0.0, 0.0),
    ) -> None:
        self._origin = origin
        settings = {"sweeps": sweeps, "columns": columns, "drop_close": drop_close, "pad_lone_scan": pad_lone_scan}
        try:
            self._config = PointConfig.model_validate(settings)
        except ValidationError as error:
            raise ConfigError(f"SweepBuffer: {describe(error)}") from error
        self._scans: deque[Sweep] = deque(maxlen=sweeps + 1)
        self._warnings: list[FrameWarning] = []
        self._was_read = False

    def add(self, scan: ArrayLike, timestamp: float, pose: ArrayLike) -> FrameWarning | None:
        """`scan` is x, y, z, intensity and any further columns, in the reference axes that `pose` places in the world.

        Earlier scans are forgotten if time has gone backwards or on by over two seconds, or the pose has jumped.
        That is returned as a warning, and the next frame's result has it too.
        """
        raw = checked_scan("scan", scan, self._config)
        moment = Moment(values.seconds("timestamp", timestamp), values.pose("pose", pose))
        if self._was_read:
            self._warnings, self._was_read = [], False
        warning = warn_of_break(moment, self._scans[0].moment, self._config) if self._scans else None
        if warning:
            self.reset()
            self._warnings = [warning]
        self._scans.appendleft(Sweep.of(raw, moment, self._config, self._origin))
        return warning

    def points(self) -> Cloud:
        """`Frame.points` for the newest scan's moment: that scan, then the earlier ones moved into its axes."""
        if not self._scans:
            raise FrameError("The sweep buffer is empty. Add a scan first.")
        cloud, self._was_read = accumulate(self._scans, self._config), True
        cloud.accumulation = Accumulation(self._config, self._scans[0].moment.timestamp, tuple(self._warnings))
        return cloud

    def reset(self) -> None:
        self._scans.clear()
