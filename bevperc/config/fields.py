"""The kinds of value that settings take."""

import math
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

MAX_TOP_K = 3840  # The longest top-k that TensorRT builds.


class Strict(BaseModel):
    """A misspelt setting is an error, never ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def require(condition: object, otherwise: str) -> None:
    """For validators, which report with a ValueError."""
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
