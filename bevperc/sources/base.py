"""The contract between a source of frames and the commands that read one. It need not be made of files."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from pathlib import Path

from bevperc.frame import Axes, Frame
from bevperc.sensors.compressed import NvJpeg
from bevperc.sensors.needs import Needs

MAX_FRAMES_AHEAD = 8
HOPELESS_START = 20  # Frames. If a sensor fails in all of these, the fault is not in single files or messages.


def frames_ahead(cameras: int) -> int:
    """How many frames to decode at once, for every core to have an image."""
    return min(math.ceil((os.cpu_count() or 1) / max(cameras, 1)), MAX_FRAMES_AHEAD)


class Scene(ABC):
    """One unbroken drive. It holds no sensor data, and can be pickled for a worker on another machine."""

    name: str
    axes: Axes = "model"
    frame_id = "base_link"  # What ROS calls those axes, if they are the vehicle's.

    @abstractmethod
    def __len__(self) -> int:
        """How many frames it has, or is expected to have."""

    @abstractmethod
    def only(self, indices: Sequence[int]) -> "Scene":
        """The scene with only these frames, in ascending order. Indices past its end are passed over.

        The scans between the frames still count as sweeps.
        """

    @abstractmethod
    def fingerprint(self) -> str:
        """A text that changes whenever the frames do."""

    @abstractmethod
    def frames(self, nvjpeg: NvJpeg | None = None) -> Generator[Frame, None, None]:
        """Each with an `id` of its own. A scene that cannot go on raises a `DatasetError`."""


class Source(ABC):
    root: Path

    @abstractmethod
    def names(self) -> Sequence[str]:
        """Those of its scenes, in order."""

    @abstractmethod
    def scene(self, name: str, needs: Needs) -> Scene: ...
