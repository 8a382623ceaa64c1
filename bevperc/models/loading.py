"""From a preset, a YAML file of ours or a training run's config, to a family's validated config."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

from pydantic import ValidationError

from bevperc.config import ModelConfig, describe
from bevperc.config.fields import Settings, merged, nested
from bevperc.config.files import Chain, naming, read_chain
from bevperc.config.reading import Reading
from bevperc.config.text import parse_python
from bevperc.errors import ConfigError
from bevperc.models import find_family
from bevperc.models.training import assume_rig, translate

logger = logging.getLogger(__name__)

STORED = "The checkpoint's config"


@dataclass(frozen=True)
class Loaded:
    """A config, and how it came about."""

    config: ModelConfig
    base: Settings  # Those of the preset or the training config.
    changes: tuple[Settings, ...]  # Those of the `extends` files, and then of the command.
    reading: Reading

    @classmethod
    def of(cls, config: ModelConfig) -> "Loaded":
        return cls(config, config.model_dump(mode="json"), (), Reading({}))


def load_config(source: str | Path, *, source_size: Sequence[int] | None = None, **overrides: object) -> ModelConfig:
    """Reads a preset by name, or a file. Overrides replace its top-level settings."""
    return load(source, source_size=source_size, **overrides).config


def load(source: str | Path, *, source_size: Sequence[int] | None = None, **overrides: object) -> Loaded:
    with naming(source):
        return _resolve(read_chain(source), str(source), source_size, overrides)


def load_stored(text: str, *, source_size: Sequence[int] | None = None, **overrides: object) -> Loaded:
    """The same for the training config that a checkpoint holds."""
    with naming(STORED):
        return _resolve(Chain(parse_python(text), is_training=True), None, source_size, overrides)


def extend(base: Settings, changes: Sequence[Settings]) -> Settings:
    """Lays each of `changes` over `base`, with whatever else it implies."""
    for change in changes:
        family = find_family(change.get("model", base.get("model")))
        base = merged(merged(base, family.config.implied_by(base, change)), change)
    return base


def validate(settings: Settings) -> ModelConfig:
    ours = {key: value for key, value in settings.items() if key != "training"}
    return find_family(settings.get("model")).config.model_validate(ours)


def _resolve(chain: Chain, name: str | None, source_size: Sequence[int] | None, overrides: Settings) -> Loaded:
    command = nested("images.source_size", list(source_size)) if source_size else {}
    command |= {key: value for key, value in overrides.items() if key == "cameras"}
    changes = (*chain.changes, command)
    reading, base = Reading(reduce(merged, (*changes, overrides))), chain.root
    if chain.is_training:
        base = translate(chain.root, reading)
        assume_rig(base, chain.root, reading)
        if reading.blockers:
            raise ConfigError(reading.refusal(name))
    if source_size and not extend(base, chain.changes).get("images"):
        raise ConfigError("This model has no cameras, so it takes no image size.")
    try:
        config = validate(extend(base, changes) | overrides)
    except ValidationError as error:
        unread = "".join(f"\n  - {blocker.reason}" for blocker in reading.replaced)
        context = f". Your settings must stand in for all that could not be read:{unread}" if unread else ""
        raise ConfigError(describe(error) + context) from error
    for assumption in reading.assumed:
        logger.info("Assuming %s", assumption)
    return Loaded(config, base, changes, reading)
