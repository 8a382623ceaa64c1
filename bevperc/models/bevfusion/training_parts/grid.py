"""The geometry of a BEV map, which a training config repeats in every part that reads the map."""

from collections.abc import Sequence
from typing import NamedTuple

from bevperc.config.fields import Positive, Settings
from bevperc.config.reading import Reading
from bevperc.config.section import close

Box = tuple[float, float, float, float, float, float]  # The low corner, then the high one.
Bound = tuple[float, float, Positive]  # Low, high and step.


class Grid(NamedTuple):
    source: str  # The setting that gives it.
    box: Sequence[float]
    cell: Sequence[float]
    reading: Reading

    @property
    def low(self) -> Sequence[float]:
        return self.box[:2]

    @property
    def high(self) -> Sequence[float]:
        return self.box[3:5]

    @property
    def shape(self) -> list[int]:
        return [round((high - low) / side) for low, high, side in zip(self.low, self.high, self.cell, strict=True)]

    def coarser(self, stride: float) -> "Grid":
        return self._replace(cell=[round(side * stride, 9) for side in self.cell])

    def check_corners(self, name: str, low: Sequence[float], high: Sequence[float]) -> None:
        if not self.reading.states("range"):
            self.check("corners", name, [*low, *high], [*self.low, *self.high])

    def check(self, what: str, name: str, values: Sequence[float], own: Sequence[float]) -> None:
        if not close(values, own):
            theirs, ours = ([round(value, 6) for value in side] for side in (values, own))
            self.reading.block(
                f"For the BEV map's {what}, {name} gives {theirs}, but {self.source} gives {ours}. They must agree."
            )


def as_range(box: Sequence[float]) -> Settings:
    return {name: [box[axis], box[axis + 3]] for axis, name in enumerate("xyz")}
