"""Bringing a config and a checkpoint together."""

from typing import Any

from bevperc.config import is_url
from bevperc.errors import ConfigError
from bevperc.export.checkpoint import read_checkpoint, renamed
from bevperc.export.stored_config import check_against_stored
from bevperc.models import create_model
from bevperc.models.base import Model
from bevperc.models.loading import Loaded, load_stored
from bevperc.tensors import Tensors


def fit_checkpoint(loaded: Loaded | None, source: str, rig: dict[str, Any]) -> tuple[Loaded, Model, Tensors]:
    """The config, which by default is the checkpoint's own, its model, and the weights under their stock keys."""
    trained = read_checkpoint(source)
    if loaded is None:
        if trained.config is None:
            raise ConfigError(
                f"{source} holds no config. Give --config: a preset, or the config in the training run's folder."
            )
        loaded = load_stored(trained.config, **rig)
    elif trained.config and not (is_url(source) and source == loaded.base.get("checkpoint")):
        check_against_stored(loaded, trained.config)  # A preset is written for its own published file.
    tensors = renamed(trained.weights, loaded.config.rename_weights)
    model = create_model(loaded.config).for_checkpoint(tensors)
    return loaded, model, model.adapt_checkpoint(tensors)
