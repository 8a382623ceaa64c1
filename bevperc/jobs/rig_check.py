"""The picture that `bevperc inspect BUNDLE SOURCE` draws."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from PIL import Image

from bevperc.config import ModelConfig, PointConfig
from bevperc.errors import ConfigError, DatasetError, FrameError
from bevperc.evaluation.labels import at, bag_labels
from bevperc.files import replacing
from bevperc.frame import Frame
from bevperc.sensors.checker import FrameChecker
from bevperc.sensors.needs import Needs
from bevperc.sources.bag import Bags
from bevperc.sources.base import Source
from bevperc.sources.recording import Recordings
from bevperc.sources.records import Box, to_boxes
from bevperc.viewing.rig_check import draw_rig_check

logger = logging.getLogger(__name__)

ONE_SCAN = PointConfig(columns=("x", "y", "z"), sweeps=0)


def write_rig_check(config: ModelConfig, source: Source, index: int, file: Path) -> None:
    """A frame that the engine would refuse is drawn all the same, since the picture shows why."""
    if (kind := Image.registered_extensions().get(file.suffix.lower())) not in ("PNG", "JPEG", "WEBP"):
        raise ConfigError(f"--out is {file}; expected a name that ends in .png, .jpg or .webp.")
    name, needs = source.names()[0], Needs.of(config)
    frame = _frame(source, name, needs, index)
    try:
        warnings = FrameChecker(config).check(frame).warnings
    except FrameError as error:
        logger.warning("The engine would refuse this frame. %s", error)
    else:
        for warning in warnings:
            logger.warning("%s", warning)
    # One scan shows the calibration best, and is worth drawing even for a model that reads none.
    with suppress(DatasetError):
        frame = _frame(source, name, needs._replace(cloud=ONE_SCAN), index)
    labels = _labels(source, name, frame)
    classes = list(dict.fromkeys([*config.classes, *(box.name for box in labels or ())]))
    by_class = None if labels is None else replace(to_boxes(labels, classes), track_ids=None, confirmed=None)
    picture = draw_rig_check(frame, config, by_class, classes)
    with replacing(file) as scratch:
        picture.save(scratch, kind)


def _frame(source: Source, name: str, needs: Needs, index: int) -> Frame:
    scene = source.scene(name, needs)
    if not (frames := list(scene.only([index]).frames())):
        raise DatasetError(f"--frame is {index}, and {name} has {len(scene)} frames, counted from 0.")
    return frames[0]


def _labels(source: Source, name: str, frame: Frame) -> Sequence[Box] | None:
    if isinstance(source, Recordings):
        return next(
            line.labels for _, frame_id, line in source.logs[name].lines() if frame_id == frame.id and not line.sweep
        )
    if isinstance(source, Bags):
        with suppress(DatasetError):
            return next(
                (own.boxes for labels in bag_labels(source, name) if (own := at([labels], frame.timestamp))), None
            )
    return None
