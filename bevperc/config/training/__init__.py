"""A training run's own config, translated into our settings."""

import copy
import logging
from typing import Any

from bevperc.config.text import USE_THE_DUMP
from bevperc.config.training.bevfusion import read_bevfusion
from bevperc.config.training.section import Section, Settings
from bevperc.config.training.sparse4d import read_sparse4d
from bevperc.errors import ConfigError
from bevperc.frame import NUSCENES_CAMERAS

logger = logging.getLogger(__name__)

NUSCENES_SIZE = [900, 1600]


def is_training_config(settings: Settings) -> bool:
    return isinstance(settings.get("model"), dict)


def translate(training: Settings, later: Settings) -> Settings:
    """`later` holds the user's own settings, which will be laid over the result."""
    if "${" in str(training.get("model")):
        raise ConfigError(f"It still holds ${{...}} expressions. {USE_THE_DUMP}")
    root = Section(_without_own_head(training, _at(later, "own_head", "replaces")), "")
    model = root.section("model")
    is_mmengine = "test_dataloader" in training
    dataset = (
        root.section("test_dataloader").section("dataset") if is_mmengine else root.section("data").section("test")
    )
    read = read_sparse4d if model.type("BEVFusion", "Sparse4D") == "Sparse4D" else read_bevfusion
    settings = read(model, dataset)
    model.refuse_unread()
    if "images" in settings:
        _assume_rig(settings, later, dataset)
    return settings


def _assume_rig(settings: Settings, later: Settings, dataset: Section) -> None:
    """Training takes these from its dataset, so only nuScenes' are known. A frame that differs is refused."""
    is_nuscenes = "nuscenes" in dataset.get("type", str, "").lower()
    if not later.get("cameras"):
        if not is_nuscenes or settings.get("cameras") == ():
            raise ConfigError("It does not name the cameras. Give them with --cameras A,B,...")
        settings["cameras"] = NUSCENES_CAMERAS
        logger.info("Assuming nuScenes' six cameras. For another rig, give --cameras.")
    if not (_at(settings, "images", "source_size") or _at(later, "images", "source_size")):
        if not is_nuscenes:
            raise ConfigError("It does not say how large the cameras' images are. Give --image-size WIDTHxHEIGHT.")
        settings["images"]["source_size"] = NUSCENES_SIZE
        logger.info("Assuming nuScenes' 1600x900 images. For another size, give --image-size.")


def _without_own_head(training: Settings, name: object) -> Settings:
    if not isinstance(name, str):
        return training
    training = copy.deepcopy(training)
    *parents, last = name.split(".")
    if _at(training, "model", *parents, last) is None:
        raise ConfigError(f"own_head.replaces is {name}, but the training config has no model.{name}.")
    del _at(training, "model", *parents)[last]
    return training


def _at(settings: Any, *keys: str) -> Any:
    for key in keys:
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings
