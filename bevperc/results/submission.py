"""The nuScenes submissions, `detection.json` and `tracking.json`."""

import logging
import math
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import to_json

from bevperc.config import ModelConfig
from bevperc.files import replacing
from bevperc.result import Boxes
from bevperc.sensors.rotations import heading_quaternions
from bevperc.sources.nuscenes import Keyframe

logger = logging.getLogger(__name__)

Record = dict[str, Any]


class Rules(NamedTuple):
    metres: float  # The benchmark ignores a box further than this from the vehicle.
    moving: str
    still: str
    tracked: bool = True


CLASSES = {
    "car": Rules(50, "vehicle.moving", "vehicle.parked"),
    "truck": Rules(50, "vehicle.moving", "vehicle.parked"),
    "trailer": Rules(50, "vehicle.moving", "vehicle.parked"),
    "construction_vehicle": Rules(50, "vehicle.moving", "vehicle.parked", tracked=False),
    "bus": Rules(50, "vehicle.moving", "vehicle.stopped"),
    "motorcycle": Rules(40, "cycle.with_rider", "cycle.without_rider"),
    "bicycle": Rules(40, "cycle.with_rider", "cycle.without_rider"),
    "pedestrian": Rules(40, "pedestrian.moving", "pedestrian.standing"),
    "barrier": Rules(30, "", "", tracked=False),
    "traffic_cone": Rules(30, "", "", tracked=False),
}
OTHER_CLASS = Rules(math.inf, "", "")
MOVING_SPEED = 0.2  # Metres a second.
TASKS = ("detection", "tracking")
UNUSED_INPUTS = {"use_radar": False, "use_map": False, "use_external": False}


def write_submissions(
    folder: Path, config: ModelConfig, frames: Iterable[tuple[Keyframe, Boxes]], *, tracked: bool
) -> None:
    """Sample by sample, since a whole split's boxes would fill gigabytes of memory."""
    if unknown := [name for name in config.classes if name not in CLASSES]:
        logger.warning("nuScenes has no class %s, so its devkit will not read the submission.", ", ".join(unknown))
    meta = {"use_camera": bool(config.cameras), "use_lidar": bool(config.cloud)} | UNUSED_INPUTS
    with ExitStack() as stack:
        files = {}
        for task in TASKS if tracked else TASKS[:1]:
            files[task] = stack.enter_context(stack.enter_context(replacing(folder / f"{task}.json")).open("wb"))
            files[task].write(b'{"meta":%s,"results":{' % to_json(meta))
        for index, (keyframe, boxes) in enumerate(frames):
            records = to_records(keyframe, boxes, config.classes)
            for task, file in files.items():
                file.write(b"%s\n%s:%s" % (b"," if index else b"", to_json(keyframe.token), to_json(records[task])))
        for file in files.values():
            file.write(b"\n}}\n")


def to_records(sample: Keyframe, boxes: Boxes, classes: Sequence[str]) -> dict[str, list[Record]]:
    """One sample's boxes in world axes, for each task."""
    to_world, to_ego = sample.pose, sample.reference_to_ego
    distances = np.linalg.norm(boxes.centers @ to_ego[:2, :3].T + to_ego[:2, 3], axis=1).tolist()
    velocities = np.zeros((len(boxes), 2)) if boxes.velocities is None else boxes.velocities @ to_world[:2, :2].T
    moving = (np.linalg.norm(velocities, axis=1) > MOVING_SPEED).tolist()
    columns = {
        "translation": (boxes.centers @ to_world[:3, :3].T + to_world[:3, 3]).tolist(),
        "size": boxes.sizes[:, [1, 0, 2]].tolist(),
        "rotation": np.roll(heading_quaternions(boxes.yaws, to_world), 1, axis=1).tolist(),  # With w first.
        "velocity": velocities.tolist(),
    }

    detections, tracks = [], []
    for index, (label, score) in enumerate(zip(boxes.labels.tolist(), boxes.scores.tolist(), strict=True)):
        name = classes[label]
        rules = CLASSES.get(name, OTHER_CLASS)
        if distances[index] > rules.metres:
            continue
        box = {"sample_token": sample.token} | {key: column[index] for key, column in columns.items()}
        attribute = rules.moving if moving[index] else rules.still
        detections.append(box | {"detection_name": name, "detection_score": score, "attribute_name": attribute})
        if boxes.track_ids is not None and boxes.confirmed is not None and boxes.confirmed[index] and rules.tracked:
            track = f"{sample.scene}-{boxes.track_ids[index]}"
            tracks.append(box | {"tracking_name": name, "tracking_score": score, "tracking_id": track})
    return {"detection": detections, "tracking": tracks}
