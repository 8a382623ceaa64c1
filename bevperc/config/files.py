"""Finding a config's file, and the chain of files that it extends."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from bevperc.config.fields import Settings, describe, flattened
from bevperc.config.text import parse_python, parse_yaml, read_small
from bevperc.errors import ConfigError
from bevperc.files import user_path

PRESETS = Path(str(resources.files("bevperc_presets")))
PATH_KEYS = ("checkpoint", "onnx")  # At any depth, these name files relative to their config.
FILL_IN = "FILL_IN"  # Stands for a value that only the user knows, in an `extends` file that we suggest.


class Chain(NamedTuple):
    root: Settings
    is_training: bool  # Whether the root is a training run's config, and not in our settings.
    changes: tuple[Settings, ...] = ()  # Those of the files that extend it, in the order in which they apply.


def presets() -> list[str]:
    return sorted(file.stem for file in PRESETS.glob("*.yaml"))


def demo_presets() -> list[str]:
    """The small trained models, whose weights ship with the package."""
    return [name for name in presets() if name.endswith("-demo")]


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://"))


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Says in any error which config it is about."""
    try:
        yield
    except (ConfigError, ValidationError) as error:
        raise ConfigError(f"{source}: {describe(error) if isinstance(error, ValidationError) else error}") from error


def read_chain(source: str | Path, folder: Path = Path(), extenders: tuple[Path, ...] = ()) -> Chain:
    """`source` is a preset's name, or a file relative to `folder`."""
    file = PRESETS / f"{source}.yaml" if source in presets() else folder / user_path(source)
    if not os.path.isfile(file):  # noqa: PTH113  (`Path.is_file` raises for a name that is too long.)
        raise ConfigError(f"It is neither a file nor a preset. The presets are {', '.join(presets())}.")
    content = read_small(file)
    is_python = file.suffix == ".py" or re.search(rb"^\w+ *=", content, re.MULTILINE)
    settings = parse_python(content) if is_python else parse_yaml(content)
    if is_python or isinstance(settings.get("model", settings.get("MODEL")), dict):
        return Chain(settings, is_training=True)
    if blanks := [name for name, value in flattened(settings).items() if value == FILL_IN]:
        raise ConfigError(f"Replace {FILL_IN} with your own value, in {', '.join(blanks)}.")
    _resolve_paths(settings, file.parent)
    if (base := settings.pop("extends", None)) is None:
        return Chain(settings, is_training=False)
    if file.resolve() in extenders:
        raise ConfigError("It extends itself.")
    with naming(f"extends {base}"):
        chain = read_chain(str(base), file.parent, (*extenders, file.resolve()))
    return chain._replace(changes=(*chain.changes, settings))


def _resolve_paths(settings: Settings, folder: Path) -> None:
    for key, value in settings.items():
        if isinstance(value, dict) and key not in ("rename_weights", "training"):
            _resolve_paths(value, folder)
        elif key in PATH_KEYS and isinstance(value, str) and not is_url(value):
            settings[key] = str(folder / user_path(value))
