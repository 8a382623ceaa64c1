"""Holding a config to the one that training stored in its checkpoint."""

import logging
from typing import Any

from bevperc.config import BevFusionConfig, Config, load_stored_config
from bevperc.errors import ConfigError

logger = logging.getLogger(__name__)


def check_against_stored(config: Config, text: str) -> None:
    """Only in what the weights depend on but do not show. Thresholds and capacities are the user's to change."""
    rig: dict[str, Any] = {"cameras": config.cameras, "source_size": config.images.source_size} if config.images else {}
    if isinstance(config, BevFusionConfig) and config.own_head:
        rig["own_head"] = config.own_head.model_dump()
    try:
        stored = load_stored_config(text, **rig)
    except ConfigError as error:
        logger.warning("The config was not compared with the training run's. %s", error)
        return
    ours, theirs = _learnt_settings(config), _learnt_settings(stored)
    if sorted(config.classes) == sorted(stored.classes):  # Others are the user's own names for them.
        ours["classes"], theirs["classes"] = config.classes, stored.classes
    if differences := [
        f"{key} is {ours[key]}, not {theirs[key]}" for key in ours if ours[key] != theirs.get(key, ours[key])
    ]:
        raise ConfigError(
            f"The config differs from the one that this checkpoint was trained with: {'; '.join(differences)}. "
            "Leave out --config to use the checkpoint's own."
        )


def _learnt_settings(config: Config) -> dict[str, object]:
    settings: dict[str, object] = {}
    if images := config.images:
        settings["images.input_size"] = images.input_size
        settings |= {f"images.{key}": [round(value, 2) for value in getattr(images, key)] for key in ("mean", "std")}
    if config.cloud:
        settings["points.columns"] = config.cloud.columns
    if isinstance(config, BevFusionConfig):
        settings["range"] = config.range.spans[: 3 if config.cloud else 2]
        if config.lidar:
            settings["lidar.voxel_size"] = config.lidar.voxel_size
    return settings
