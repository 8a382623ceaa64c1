"""What a source or an assembler must know of a model to make its frames."""

from collections.abc import Sequence
from typing import NamedTuple

from bevperc.config import ModelConfig, PointConfig
from bevperc.config.model import Reference


class Needs(NamedTuple):
    cameras: Sequence[str] = ()
    cloud: PointConfig | None = None
    reference: Reference | None = None

    @classmethod
    def of(cls, config: ModelConfig) -> "Needs":
        return cls(config.cameras, config.cloud, config.reference)

    @property
    def origin(self) -> tuple[float, float]:
        """That of a `SweepBuffer` in vehicle axes."""
        return (self.reference.x, self.reference.y) if self.reference else (0.0, 0.0)
