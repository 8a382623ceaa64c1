"""The settings that every model has."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

MAX_CAMERAS = 32
MAX_IMAGE_SIDE = 8192
MAX_TOP_K = 3840  # The longest top-k that TensorRT builds.


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise ValueError(f"{', '.join(repeated)} is named twice")
    return names


Names = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], AfterValidator(_distinct)]
SomeNames = Annotated[Names, Field(min_length=1)]
Side = Annotated[int, Field(ge=32, le=MAX_IMAGE_SIDE)]
TopK = Annotated[int, Field(ge=1, le=MAX_TOP_K)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]


class Strict(BaseModel):
    """A misspelt setting is an error, never ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ImageConfig(Strict):
    """Sizes are (height, width). The source is scaled, by default just to cover the input, and cropped."""

    source_size: tuple[Side, Side]
    input_size: tuple[Side, Side]
    scale: Annotated[float, Field(ge=0.01, le=4)] | None = None
    mean: tuple[float, float, float] = (123.675, 116.28, 103.53)
    std: tuple[Positive, Positive, Positive] = (58.395, 57.12, 57.375)


class ResNetConfig(Strict):
    type: Literal["resnet"] = "resnet"
    depth: Literal[14, 26, 50, 101, 152] = 50
    width: int = Field(default=64, ge=1, le=256)


class ModelConfig(Strict):
    # Not stored in a bundle: a link can hold a secret, and the bundle has the weights themselves.
    checkpoint: str | None = Field(default=None, exclude=True)
    cameras: Annotated[Names, Field(max_length=MAX_CAMERAS)] = ()
    classes: Names = ()
