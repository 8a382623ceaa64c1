"""The cloud that a model was trained on, and how it is made from single scans."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from bevperc.config.fields import Strict, require

LEADING = ("x", "y", "z", "intensity")  # A scan's first columns. Further ones go by their index.
MAX_COLUMNS = 64
INTENSITY_NAMES = ("intensity", "reflectivity", "reflectance", "remission", "signal", "i")  # As drivers call it.

Column = Literal["x", "y", "z", "intensity", "age"] | Annotated[int, Field(ge=len(LEADING), lt=MAX_COLUMNS)]


class PointConfig(Strict):
    """The defaults are the published models'."""

    columns: tuple[Column, ...] = (*LEADING, "age")  # type: ignore[assignment]
    sweeps: int = Field(default=9, ge=0, le=64)
    drop_close: bool = True
    pad_lone_scan: bool = True

    @property
    def layout(self) -> str:
        names = [name if isinstance(name, str) else f"the scan's column {name}" for name in self.columns]
        return f"floats [n, {len(names)}]: {', '.join(names)}"

    @property
    def age_column(self) -> int | None:
        return self.columns.index("age") if "age" in self.columns else None

    @property
    def scan_columns(self) -> list[int | None]:
        """Where in a scan each column is. None for the age, which no scan has."""
        return [
            None if name == "age" else name if isinstance(name, int) else LEADING.index(name) for name in self.columns
        ]

    @model_validator(mode="after")
    def _position_comes_first(self) -> "PointConfig":
        require(self.columns[:3] == LEADING[:3], "columns must start with x, y, z")
        require(len(set(self.columns)) == len(self.columns), "columns names one twice")
        return self
