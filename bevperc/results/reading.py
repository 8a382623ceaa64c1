"""Results to be judged: a folder that `bevperc run` wrote, or nuScenes submissions from anywhere."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import from_json

from bevperc.errors import DatasetError
from bevperc.frame import Axes
from bevperc.result import Boxes, Result
from bevperc.results.folder import RunFolder
from bevperc.results.scene import ResultLine, Summary, is_intact, read_results, read_summary
from bevperc.results.submission import TASKS
from bevperc.sensors.axes import model_to_vehicle, moved_result
from bevperc.sensors.geometry import inverse
from bevperc.sensors.rotations import yaws_of
from bevperc.sources.records import read_map, to_boxes

Submission = dict[str, list[dict[str, Any]]]  # Each sample's boxes.


class Results:
    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise DatasetError(f"{path} does not exist. Give the --out of `bevperc run`, or a submission.")
        self.path, self._folder = path, RunFolder(path)
        self.run = self._folder.read()
        self._summaries: dict[str, Summary] = {}  # Only the last one read.
        if self.run and not self.run.finished:
            raise DatasetError(f"The run in {path} did not finish. Run it again, and it will resume.")

    def scenes(self) -> Sequence[str]:
        if self.run is None:
            raise DatasetError(f"{self.path} is not a folder that `bevperc run` wrote.")
        return self.run.scenes

    def warnings(self) -> dict[str, dict[str, int]]:
        """For each scene that has any, how many of each kind. The first release did not record their kinds."""
        if self.run is None or self.run.warnings is not None:
            return (self.run.warnings or {}) if self.run else {}
        counts = {scene: sum(len(line.warnings) for line in self.lines(scene)) for scene in self.run.scenes}
        return {scene: {"unknown": count} for scene, count in counts.items() if count}

    def summary(self, scene: str) -> Summary:
        if scene not in self._summaries:
            self._summaries = {scene: read_summary(self._folder.scene(scene))}
        return self._summaries[scene]

    def classes(self, scene: str) -> tuple[str, ...]:
        return self.summary(scene).classes

    def ids(self, scene: str) -> list[str]:
        return [line.id for line in read_results(self._folder.scene(scene))]

    def lines(self, scene: str) -> Iterator[ResultLine]:
        if not is_intact(folder := self._folder.scene(scene)):
            raise DatasetError(f"The results in {folder} are truncated or altered. Run it again.")
        return read_results(folder)

    def result(self, scene: str, line: ResultLine, classes: Sequence[str], axes: Axes | None = None) -> Result:
        """In `axes`, or by default in those that it was written in."""
        boxes = None if line.boxes is None else to_boxes(line.boxes, classes)
        result = Result(boxes, read_map(self._folder.scene(scene) / line.map) if line.map else None)
        if axes in (None, (summary := self.summary(scene)).axes):
            return result
        to_vehicle = model_to_vehicle(summary.reference)
        return moved_result(result, to_vehicle if axes == "vehicle" else inverse(to_vehicle))

    def outputs(self, scene: str, line: ResultLine) -> dict[str, np.ndarray]:
        return dict(np.load(self._folder.scene(scene) / line.outputs)) if line.outputs else {}

    def submissions(self) -> dict[str, Submission]:
        """By task."""
        files = {self.path: None} if self.path.is_file() else {self.path / f"{task}.json": task for task in TASKS}
        found = {}
        for file, task in files.items():
            if file.exists():
                submission = _read_submission(file)
                first = next((box for boxes in submission.values() for box in boxes), {})
                found[task or ("tracking" if "tracking_id" in first else "detection")] = submission
        return found


def _read_submission(file: Path) -> Submission:
    try:
        submission = from_json(file.read_text(encoding="utf-8-sig"))["results"]
        if all(isinstance(box, dict) for boxes in submission.values() for box in boxes):
            return submission
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DatasetError(f"{file} is not a nuScenes submission ({error!r}).") from error
    raise DatasetError(f"{file} is not a nuScenes submission: its `results` must hold lists of boxes.")


def submitted_boxes(records: Sequence[dict[str, Any]], task: str, classes: Sequence[str]) -> Boxes:
    """In world axes."""

    def column(key: str, width: int) -> np.ndarray:
        return np.array([record[key] for record in records], np.float64).reshape(len(records), width)

    return Boxes(
        centers=column("translation", 3),
        sizes=column("size", 3)[:, [1, 0, 2]],
        yaws=yaws_of(np.roll(column("rotation", 4), -1, axis=1)),
        velocities=column("velocity", 2),
        scores=column(f"{task}_score", 1)[:, 0],
        labels=np.array([classes.index(record[f"{task}_name"]) for record in records], np.int64),
        track_ids=np.array([str(record["tracking_id"]) for record in records]) if task == "tracking" else None,
    )


def require_same(
    what: str, ours: Collection[str], our_name: object, theirs: Collection[str], their_name: object
) -> None:
    """A score over different frames would look fine and mean nothing."""
    for one, one_name, other, other_name in (
        (ours, our_name, theirs, their_name),
        (theirs, their_name, ours, our_name),
    ):
        if extra := sorted(set(one) - set(other)):
            raise DatasetError(
                f"{one_name} has {len(extra)} {what} that {other_name} lacks, such as {extra[0]}. "
                "Use the same --split, --scene, --limit and --stride for both."
            )
