"""The table of model families. Each is one package, behind `family.Family` and `base.Model`."""

from importlib import metadata
from typing import TYPE_CHECKING

from bevperc.config import ModelConfig
from bevperc.errors import ConfigError
from bevperc.models import bevfusion, sparse4d
from bevperc.models.family import Family

if TYPE_CHECKING:
    from bevperc.models.base import Model

FAMILIES: dict[str, Family] = {"sparse4d": sparse4d.FAMILY, "bevfusion": bevfusion.FAMILY}
ENTRY_POINTS = "bevperc.families"  # Where another installed package can add one.


def find_family(name: object) -> Family:
    if isinstance(name, str) and name not in FAMILIES:
        for entry in metadata.entry_points(group=ENTRY_POINTS, name=name):
            FAMILIES[name] = entry.load()
    if not isinstance(name, str) or name not in FAMILIES:
        raise ConfigError(f"`model` is {name!r}; expected one of {', '.join(FAMILIES)}, or an installed family.")
    return FAMILIES[name]


def create_model(config: ModelConfig) -> "Model":
    return find_family(config.model).create_model(config)
