"""Results as files: the nuScenes submissions `detection.json` and `tracking.json`, and `maps/<token>.npz`."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bevperc.config import Config
from bevperc.datasets.nuscenes import Sample
from bevperc.errors import DatasetError
from bevperc.files import replacing
from bevperc.result import Boxes, Result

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
MOVING_SPEED = 0.2  # Metres a second.
TASKS = ("detection", "tracking")
UNUSED_INPUTS = {"use_radar": False, "use_map": False, "use_external": False}


@contextmanager
def writing_results(folder: Path, config: Config) -> Iterator[Callable[[Sample, Result], None]]:
    """Yields a function that adds one sample. The submissions take their names only if the block succeeds."""
    classes = config.classes
    meta = {"use_camera": bool(config.cameras), "use_lidar": bool(config.point_range)} | UNUSED_INPUTS
    if unknown := [name for name in classes if name not in CLASSES]:
        raise DatasetError(f"A nuScenes submission has no class {', '.join(unknown)}. Use Engine.run instead.")
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        writers: dict[str, Callable[[str, list[Record]], None]] = {}

        def add(sample: Sample, result: Result) -> None:
            if result.map is not None:
                if Path(sample.token).name != sample.token:
                    raise DatasetError(f"The sample token {sample.token!r} cannot be a map's file name.")
                with replacing(folder / "maps" / f"{sample.token}.npz") as scratch, scratch.open("wb") as file:
                    np.savez(file, **vars(result.map))
            if result.boxes is None:
                return
            for task, records in to_records(sample, result.boxes, classes).items():
                if task not in writers:
                    writers[task] = stack.enter_context(_writing_file(folder / f"{task}.json", meta))
                writers[task](sample.token, records)

        yield add
    for stale in (folder / f"{task}.json" for task in TASKS if task not in writers):
        if stale.exists():
            logger.warning("%s is from an earlier run; this model does not write it.", stale)


@contextmanager
def _writing_file(path: Path, meta: Record) -> Iterator[Callable[[str, list[Record]], None]]:
    """Sample by sample, since a whole split's boxes would fill gigabytes of memory."""
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        separator = ""

        def add(token: str, records: list[Record]) -> None:
            nonlocal separator
            file.write(f"{separator}\n{json.dumps(token)}: {json.dumps(records)}")
            separator = ","

        file.write(f'{{"meta": {json.dumps(meta)}, "results": {{')
        yield add
        file.write("\n}}\n")


def to_records(sample: Sample, boxes: Boxes, classes: Sequence[str]) -> dict[str, list[Record]]:
    """One sample's boxes in world axes, for each task that the model serves."""
    to_world, to_ego = sample.pose, sample.reference_to_ego.matrix()
    distances = np.linalg.norm(boxes.centers @ to_ego[:2, :3].T + to_ego[:2, 3], axis=1).tolist()
    velocities = boxes.velocities @ to_world[:2, :2].T
    moving = (np.linalg.norm(velocities, axis=1) > MOVING_SPEED).tolist()
    half_yaws = boxes.yaws.astype(np.float64) / 2
    headings = np.outer(np.cos(half_yaws), [1, 0, 0, 0]) + np.outer(np.sin(half_yaws), [0, 0, 0, 1])
    turn = _left_product(sample.ego_to_world.rotation) @ _left_product(sample.reference_to_ego.rotation)
    columns = {
        "translation": (boxes.centers @ to_world[:3, :3].T + to_world[:3, 3]).tolist(),
        "size": boxes.sizes[:, [1, 0, 2]].tolist(),
        "rotation": (headings @ turn.T).tolist(),
        "velocity": velocities.tolist(),
    }

    detections, tracks = [], []
    for index, (label, score) in enumerate(zip(boxes.labels.tolist(), boxes.scores.tolist(), strict=True)):
        name = classes[label]
        rules = CLASSES[name]
        if distances[index] > rules.metres:
            continue
        box = {"sample_token": sample.token} | {key: column[index] for key, column in columns.items()}
        attribute = rules.moving if moving[index] else rules.still
        detections.append(box | {"detection_name": name, "detection_score": score, "attribute_name": attribute})
        if boxes.track_ids is not None and boxes.confirmed is not None and boxes.confirmed[index] and rules.tracked:
            track = f"{sample.scene}-{boxes.track_ids[index]}"
            tracks.append(box | {"tracking_name": name, "tracking_score": score, "tracking_id": track})
    return {"detection": detections} | ({} if boxes.track_ids is None else {"tracking": tracks})


def _left_product(quaternion: np.ndarray) -> np.ndarray:
    """The matrix that multiplies another quaternion by this one, from the left."""
    w, x, y, z = quaternion
    return np.array([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]])
