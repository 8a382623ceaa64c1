"""The contract between a source of frames and the commands that read one. It need not be made of files."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import NamedTuple

from bevperc.config import ModelConfig, PointConfig
from bevperc.frame import Frame
from bevperc.sources.image_files import NvJpeg


class Needs(NamedTuple):
    """The sensors that a model reads."""

    cameras: Sequence[str] = ()
    cloud: PointConfig | None = None

    @classmethod
    def of(cls, config: ModelConfig) -> "Needs":
        return cls(config.cameras, config.cloud)


class Scene(ABC):
    """One unbroken drive. It holds no sensor data, and can be pickled for a worker on another machine."""

    name: str

    @abstractmethod
    def __len__(self) -> int:
        """How many frames it has, or at most has."""

    @abstractmethod
    def only(self, indices: Sequence[int]) -> "Scene":
        """The scene with only these frames, in ascending order. The scans between them still count as sweeps."""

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
