"""Reading a config: a preset, a YAML file of ours, or the config of a training run."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from bevperc.config.bevfusion import BevFusionConfig
from bevperc.config.fields import describe
from bevperc.config.sparse4d import Sparse4DConfig
from bevperc.config.text import parse_python, parse_yaml, read_small
from bevperc.config.training import is_training_config, translate
from bevperc.errors import ConfigError

Config = Sparse4DConfig | BevFusionConfig
Settings = dict[str, Any]

MODELS: dict[str, type[Config]] = {"sparse4d": Sparse4DConfig, "bevfusion": BevFusionConfig}
PRESETS = Path(str(resources.files("bevperc_presets")))
STORED = "The checkpoint's config"


def presets() -> list[str]:
    return sorted(file.stem for file in PRESETS.glob("*.yaml"))


def load_config(source: str | Path, *, source_size: Sequence[int] | None = None, **overrides: object) -> Config:
    """Read a preset by name, or a file. Overrides replace its top-level settings."""
    with _naming(source):
        return _validate(_read(_locate(source, Path()), _sized(overrides, source_size)), source_size, overrides)


def load_stored_config(text: str, *, source_size: Sequence[int] | None = None, **overrides: object) -> Config:
    """The same for the training config that a checkpoint holds."""
    with _naming(STORED):
        return _validate(translate(parse_python(text), _sized(overrides, source_size)), source_size, overrides)


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://"))


@contextmanager
def _naming(source: str | Path) -> Iterator[None]:
    try:
        yield
    except (ConfigError, ValidationError) as error:
        raise ConfigError(f"{source}: {describe(error) if isinstance(error, ValidationError) else error}") from error


def _locate(source: str | Path, folder: Path) -> Path:
    file = PRESETS / f"{source}.yaml" if source in presets() else folder / Path(source).expanduser()
    if not file.is_file():
        raise ConfigError(f"It is neither a file nor a preset. The presets are {', '.join(presets())}.")
    return file


def _read(file: Path, later: Settings, extenders: tuple[Path, ...] = ()) -> Settings:
    """A file's settings, over those that it extends. `later` is what will be laid over them in turn."""
    content = read_small(file)
    is_python = file.suffix == ".py" or re.search(rb"^\w+ *=", content, re.MULTILINE)
    settings = parse_python(content) if is_python else parse_yaml(content)
    if is_python or is_training_config(settings):
        return translate(settings, later)

    for section, key in ((settings, "checkpoint"), (settings.get("own_head"), "onnx")):
        if isinstance(section, dict) and isinstance(path := section.get(key), str) and not is_url(path):
            section[key] = str(file.parent / Path(path).expanduser())
    if (base := settings.pop("extends", None)) is None:
        return settings
    if file.resolve() in extenders:
        raise ConfigError("It extends itself.")
    with _naming(f"extends {base}"):
        inherited = _read(_locate(str(base), file.parent), _merged(settings, later), (*extenders, file.resolve()))
    return _merged(inherited, settings)


def _merged(base: Any, changes: Any) -> Any:
    """Mappings merge, unless they are of different `type`. Anything else is replaced."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    if "type" in base and base["type"] != changes.get("type", base["type"]):
        return changes
    return base | {key: _merged(base.get(key), value) for key, value in changes.items()}


def _sized(settings: Settings, source_size: Sequence[int] | None) -> Settings:
    return _merged(settings, {"images": {"source_size": source_size}}) if source_size else settings


def _validate(settings: Settings, source_size: Sequence[int] | None, overrides: Settings) -> Config:
    if source_size and not settings.get("images"):
        raise ConfigError("This model has no cameras, so it takes no image size.")
    if not isinstance(model := settings.get("model"), str) or model not in MODELS:
        raise ConfigError(f"It must set `model` to one of {', '.join(MODELS)}, or `extends` to a preset.")
    return MODELS[model].model_validate(_sized(settings | overrides, source_size))
