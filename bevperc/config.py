"""Export configs: what a checkpoint does not say about its model."""

from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from bevperc.errors import ConfigError

MAX_CAMERAS = 32
MAX_IMAGE_SIDE = 8192
MAX_TOP_K = 3840  # The longest top-k that TensorRT builds.


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise ValueError(f"{', '.join(repeated)} is named twice")
    return names


Names = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], Field(min_length=1), AfterValidator(_distinct)]
Side = Annotated[int, Field(ge=32, le=MAX_IMAGE_SIDE)]
TopK = Annotated[int, Field(ge=1, le=MAX_TOP_K)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Spread = Annotated[float, Field(gt=0)]


class Strict(BaseModel):
    """A misspelt setting is an error, never ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ImageConfig(Strict):
    """Sizes are (height, width). The source is scaled to cover the input, and its bottom middle is kept."""

    source_size: tuple[Side, Side]
    input_size: tuple[Side, Side]
    mean: tuple[float, float, float] = (123.675, 116.28, 103.53)
    std: tuple[Spread, Spread, Spread] = (58.395, 57.12, 57.375)


class ResNetConfig(Strict):
    depth: Literal[14, 26, 50, 101, 152] = 50
    width: int = Field(default=64, ge=1, le=256)


class Sparse4DConfig(Strict):
    model: Literal["sparse4d"]
    version: Literal[2, 3]
    # Not stored in a bundle: a link can hold a secret, and the bundle has the weights themselves.
    checkpoint: str | None = Field(default=None, exclude=True)
    cameras: Annotated[Names, Field(max_length=MAX_CAMERAS)]
    classes: Names
    images: ImageConfig
    backbone: ResNetConfig = ResNetConfig()
    width: int = Field(default=256, ge=8, le=1024, multiple_of=8)
    layers: int = Field(default=6, ge=2, le=24)
    instances: TopK
    bank_size: TopK
    boxes: TopK = 300
    confidence_decay: Fraction = 0.6
    tracking_threshold: Fraction = 0.2

    @model_validator(mode="after")
    def _counts_agree(self) -> "Sparse4DConfig":
        if self.bank_size >= self.instances:
            raise ValueError(f"bank_size ({self.bank_size}) must be less than instances ({self.instances})")
        if self.boxes > self.instances:
            raise ValueError(f"boxes ({self.boxes}) must not exceed instances ({self.instances})")
        return self


Config = Sparse4DConfig


class _Loader(yaml.SafeLoader):
    """PyYAML would silently keep the last of two lines that set the same thing."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def presets() -> list[str]:
    files = resources.files("bevperc_presets").iterdir()
    return sorted(file.name.removesuffix(".yaml") for file in files if file.name.endswith(".yaml"))


def load_config(source: str | Path, **overrides: object) -> Config:
    """Read a preset by name, or a YAML file. Overrides replace its top-level settings."""
    is_preset = source in presets()
    file = resources.files("bevperc_presets") / f"{source}.yaml" if is_preset else Path(source)
    if not file.is_file():
        raise ConfigError(f"{source} is neither a file nor a preset. The presets are {', '.join(presets())}.")
    try:
        settings = yaml.load(file.read_bytes(), _Loader)
    except yaml.YAMLError as error:
        raise ConfigError(f"{source} is not valid YAML: {error}") from error
    if not isinstance(settings, dict):
        raise ConfigError(f"{source} must hold `setting: value` lines, as the presets do.")
    try:
        config = Config.model_validate(settings | overrides)
    except ValidationError as error:
        raise ConfigError(f"{source}: {describe(error)}") from error
    if config.checkpoint and not is_preset and not is_url(config.checkpoint):
        beside_config = Path(source).parent / Path(config.checkpoint).expanduser()
        return config.model_copy(update={"checkpoint": str(beside_config)})
    return config


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def describe(error: ValidationError) -> str:
    problems = [(".".join(map(str, item["loc"])), item["msg"]) for item in error.errors()]
    return "; ".join(f"{where}: {what}" if where else what for where, what in problems)
