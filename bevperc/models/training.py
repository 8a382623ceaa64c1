"""A training run's own config, translated into our settings by the family that it belongs to."""

import copy

from bevperc.config.fields import Settings, look_up
from bevperc.config.files import FILL_IN
from bevperc.config.reading import Reading
from bevperc.config.section import Section
from bevperc.config.text import USE_THE_DUMP
from bevperc.errors import ConfigError
from bevperc.frame import NUSCENES_CAMERAS
from bevperc.models import FAMILIES

NUSCENES_SIZE = [900, 1600]


def translate(training: Settings, reading: Reading) -> Settings:
    """The settings that can be read. What stands in the way of the rest is left in `reading`."""
    _refuse_other_frameworks(training)
    root, settings = Section(_without_own_head(training, reading), "", reading), {}
    with reading.part("model"):
        model = root.section("model")
        families = {kind: name for name, family in FAMILIES.items() for kind in family.training_types}
        name = families[model.type(*families)]
        read = FAMILIES[name].read_training
        assert read
        settings = {"model": name} | read(model, _test_dataset(root))
        model.refuse_unread()
    return settings


def assume_rig(settings: Settings, training: Settings, reading: Reading) -> None:
    """Training takes the cameras and their size from its dataset, so only nuScenes' are known.

    A frame that differs from what is assumed here is refused.
    """
    if "images" not in settings or reading.own.get("images", {}) is None:
        return
    kind = look_up(training, "test_dataloader.dataset.type") or look_up(training, "data.test.type")
    is_nuscenes = "nuscenes" in str(kind).lower()
    if not (reading.own.get("cameras") or settings.get("cameras")):
        if is_nuscenes and "cameras" not in settings:
            settings["cameras"] = NUSCENES_CAMERAS
            reading.assumed.append("nuScenes' six cameras. For another rig, give --cameras.")
        else:
            reading.block("It does not name the cameras. Give them here, or with --cameras A,B.", {"cameras": FILL_IN})
    if not (look_up(settings, "images.source_size") or look_up(reading.own, "images.source_size")):
        if is_nuscenes:
            settings["images"]["source_size"] = NUSCENES_SIZE
            reading.assumed.append("nuScenes' 1600x900 images. For another size, give --image-size.")
        else:
            reading.block(
                "It does not say how large the images are. Give [height, width] here, or --image-size WIDTHxHEIGHT.",
                {"images": {"source_size": FILL_IN}},
            )


def _test_dataset(root: Section) -> Section:
    if "test_dataloader" in root:
        return root.section("test_dataloader").section("dataset", {})
    return root.section("data", {}).section("test", {})


def _refuse_other_frameworks(training: Settings) -> None:
    other_weights = "whose networks and checkpoints differ from those of the mmdetection3d code bases"
    if "MODEL" in training and "model" not in training:
        raise ConfigError(f"It is a config of OpenPCDet, {other_weights}. bevperc does not implement them.")
    if isinstance(training.get("dataset"), dict) and not {"data", "test_dataloader"} & training.keys():
        raise ConfigError(f"It is an experiment spec of NVIDIA TAO, {other_weights}. bevperc does not implement them.")
    if "${" in str(training.get("model")):
        raise ConfigError(f"It still holds ${{...}} expressions. {USE_THE_DUMP}")


def _without_own_head(training: Settings, reading: Reading) -> Settings:
    if not isinstance(name := look_up(reading.own, "own_head.replaces"), str):
        return training
    training, (parent, _, last) = copy.deepcopy(training), f"model.{name}".rpartition(".")
    if look_up(training, f"model.{name}") is None:
        reading.block(f"own_head.replaces is {name}, but the training config has no model.{name}.")
    else:
        del look_up(training, parent)[last]
        reading.ignored.append(f"model.{name}, which own_head replaces")
    return training
