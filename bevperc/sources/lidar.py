"""From a scan's own columns and axes to the cloud that a model reads."""

from typing import NamedTuple

import numpy as np

from bevperc.config import PointConfig
from bevperc.config.points import INTENSITY_NAMES
from bevperc.errors import DatasetError


class Lidar(NamedTuple):
    columns: tuple[str, ...]  # Those of its scans.
    cloud: PointConfig
    extrinsics: np.ndarray | None = None
    origin: tuple[float, float] = (0.0, 0.0)  # As for a `SweepBuffer`.

    @property
    def ordered(self) -> tuple[str, ...]:
        """The columns as `arranged` gives them: any intensity is the fourth, and the others keep their order."""
        intensity = [name for name in INTENSITY_NAMES if name in self.columns][:1]
        return tuple(dict.fromkeys([*self.columns[:3], *intensity, *self.columns]))

    @property
    def is_accumulated(self) -> bool:
        """Whether each scan is a whole cloud already."""
        return "age" in self.columns

    def check(self, setting: str) -> None:
        if self.columns[:3] != ("x", "y", "z"):
            raise DatasetError(f"{setting} is {list(self.columns)}; expected it to start with x, y, z.")
        lacks_intensity = "intensity" in self.cloud.columns and not set(INTENSITY_NAMES) & set(self.columns)
        wanted = [index for index in self.cloud.scan_columns if index is not None]
        if lacks_intensity or any(index >= len(self.ordered) or self.ordered[index] == "age" for index in wanted):
            raise DatasetError(f"{setting} is {list(self.columns)}, but the model reads {self.cloud.layout}.")

    def arranged(self, scan: np.ndarray) -> np.ndarray:
        """In the `ordered` columns and the reference axes. It may change `scan` in place."""
        if self.ordered != self.columns:
            scan = scan[:, [self.columns.index(name) for name in self.ordered]]
        if self.extrinsics is not None:
            scan[:, :3] = scan[:, :3] @ self.extrinsics[:3, :3].T + self.extrinsics[:3, 3]
        return scan

    def as_cloud(self, scan: np.ndarray) -> np.ndarray:
        """The model's columns of an arranged scan that `is_accumulated`."""
        return scan[:, [self.ordered.index("age") if index is None else index for index in self.cloud.scan_columns]]
