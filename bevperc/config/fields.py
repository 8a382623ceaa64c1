"""The kinds of value that settings take."""

import math
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

Settings = dict[str, Any]  # As a file gives them, before they are validated.

MAX_TOP_K = 3840  # The longest top-k that TensorRT builds.


class Strict(BaseModel):
    """A misspelt setting is an error, never ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def require(condition: object, otherwise: str) -> None:
    """Raises the ValueError with which a validator reports."""
    if not condition:
        raise ValueError(otherwise)


def describe(error: ValidationError) -> str:
    problems = [(".".join(map(str, item["loc"])), item["msg"].removeprefix("Value error, ")) for item in error.errors()]
    return "; ".join(f"{where}: {what}" if where else what for where, what in problems[:5])


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    repeated = sorted({name for name in names if names.count(name) > 1})
    require(not repeated, f"{', '.join(repeated)} is named twice")
    return names


def _ascending(span: tuple[float, float]) -> tuple[float, float]:
    require(span[0] < span[1], "give the lower end first")
    return span


Names = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], Field(max_length=1024), AfterValidator(_distinct)]
SomeNames = Annotated[Names, Field(min_length=1)]
Span = Annotated[tuple[float, float], AfterValidator(_ascending)]
Width = Annotated[int, Field(ge=1, le=1024)]
Count = Annotated[int, Field(ge=1, le=32)]
TopK = Annotated[int, Field(ge=1, le=MAX_TOP_K)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]


def steps(span: Span, step: float, fields: str) -> int:
    count = (span[1] - span[0]) / step
    whole = math.isfinite(count) and abs(count - round(count)) <= 1e-3 and round(count) >= 1
    require(whole, f"{fields} disagree: {list(span)} is not a whole number of steps of {step}")
    return round(count)


class Range(Strict):
    x: Span
    y: Span
    z: Span

    @property
    def spans(self) -> tuple[Span, Span, Span]:
        return self.x, self.y, self.z


class MapGrid(Strict):
    classes: SomeNames
    x: Span
    y: Span
    cell: Positive

    @property
    def shape(self) -> tuple[int, int]:
        return steps(self.x, self.cell, "map.x and map.cell"), steps(self.y, self.cell, "map.y and map.cell")


def merged(base: Any, changes: Any) -> Any:
    """Mappings merge, unless they are of different `type`. Anything else is replaced."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    if "type" in base and base["type"] != changes.get("type", base["type"]):
        return changes
    return base | {key: merged(base.get(key), value) for key, value in changes.items()}


def look_up(settings: Any, path: str, default: Any = None) -> Any:
    """The value at a dotted path."""
    for key in path.split("."):
        if not isinstance(settings, dict) or key not in settings:
            return default
        settings = settings[key]
    return settings


def nested(path: str, value: object) -> Settings:
    """Settings that hold only `value`, at a dotted path."""
    key, _, rest = path.partition(".")
    return {key: nested(rest, value) if rest else value}


def flattened(settings: Settings, prefix: str = "") -> Settings:
    """Every value that is not a mapping, by its dotted path."""
    flat: Settings = {}
    for key, value in settings.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat
