"""Reading a config from a preset or a YAML file."""

from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from bevperc.config.bevfusion import BevFusionConfig
from bevperc.config.sparse4d import Sparse4DConfig
from bevperc.errors import ConfigError

Config = Sparse4DConfig | BevFusionConfig
MODELS: dict[str, type[Config]] = {"sparse4d": Sparse4DConfig, "bevfusion": BevFusionConfig}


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
    if str(settings.get("model")) not in MODELS:
        raise ConfigError(f"{source} must set `model` to one of {', '.join(MODELS)}.")
    try:
        config = MODELS[settings["model"]].model_validate(settings | overrides)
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
