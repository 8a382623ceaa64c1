"""One scene's results, as a folder."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, ValidationError
from pydantic_core import to_json

from bevperc.config import Strict, describe
from bevperc.config.model import Reference
from bevperc.errors import DatasetError
from bevperc.files import file_sha256
from bevperc.frame import Axes, Frame
from bevperc.result import Result
from bevperc.sources.records import Box, box_records, read_lines, write_arrays

SUMMARY, LINES = "scene.json", "results.jsonl"


class WarningCount(Strict):
    """A scene's warnings of one kind about one sensor."""

    kind: str
    sensor: str | None
    count: int
    first_frame: str
    first: str


class Summary(Strict):
    scene: str
    classes: tuple[str, ...]
    fingerprint: str  # It covers the bundle, the options and the scene's inputs.
    backend: str | None = None
    arithmetic: str | None = None
    axes: Axes = "model"
    reference: Reference | None = None  # Where the model's axes sit in the vehicle's.
    frames: int | None = None
    warnings: tuple[WarningCount, ...] = ()
    checksums: dict[str, str] = Field(default_factory=dict)
    views: tuple[str, ...] = ()  # The pictures and recordings, without which the results are still whole.


class ResultLine(Strict):
    id: str
    timestamp: float
    pose: list[list[float]]
    boxes: list[Box] | None = None
    map: str | None = None
    outputs: str | None = None
    warnings: tuple[str, ...] = ()


@contextmanager
def writing_scene(folder: Path, summary: Summary) -> Iterator[Callable[[Frame, Result], None]]:
    """Yields a function that adds the next frame. At the end, `summary` is completed and written."""
    frames, counts = 0, dict[tuple[str, str | None], dict[str, Any]]()
    with (folder / LINES).open("wb") as lines:

        def add(frame: Frame, result: Result) -> None:
            nonlocal frames
            line: dict[str, Any] = {
                "id": frame.id,
                "timestamp": frame.timestamp,
                "pose": np.asarray(frame.pose).tolist(),
            }
            if result.boxes is not None:
                line["boxes"] = box_records(result.boxes, summary.classes)
            if result.map:
                line["map"] = f"maps/{frames:06}.npz"
                write_arrays(folder / line["map"], vars(result.map))
            if result.outputs:
                line["outputs"] = f"outputs/{frames:06}.npz"
                write_arrays(folder / line["outputs"], result.outputs)
            lines.write(to_json(line | {"warnings": list(map(str, result.warnings))}) + b"\n")
            for warning in result.warnings:
                first = {"count": 0, "first_frame": frame.id, "first": str(warning)}
                counts.setdefault((warning.kind, warning.sensor), first)["count"] += 1
            frames += 1

        yield add
    files = {file.relative_to(folder).as_posix(): file for file in sorted(folder.rglob("*")) if file.is_file()}
    checksums = {name: file_sha256(file) for name, file in files.items() if name == LINES or file.suffix == ".npz"}
    found = {
        "frames": frames,
        "warnings": tuple(WarningCount(kind=kind, sensor=sensor, **rest) for (kind, sensor), rest in counts.items()),
        "checksums": checksums,
        "views": tuple(name for name in files if name not in checksums),
    }
    (folder / SUMMARY).write_text(summary.model_copy(update=found).model_dump_json(indent=2) + "\n", encoding="utf-8")


def read_summary(folder: Path) -> Summary:
    try:
        return Summary.model_validate_json((folder / SUMMARY).read_bytes())
    except (OSError, ValidationError) as error:
        reason = describe(error) if isinstance(error, ValidationError) else error.strerror
        raise DatasetError(f"Cannot read {folder / SUMMARY}: {reason}. Run the scene again.") from error


def read_results(folder: Path) -> Iterator[ResultLine]:
    return (line for _, line in read_lines(folder / LINES, ResultLine))


def is_intact(folder: Path) -> bool:
    try:
        return all(file_sha256(folder / name) == checksum for name, checksum in read_summary(folder).checksums.items())
    except (DatasetError, OSError):
        return False


def is_finished(folder: Path, fingerprint: str) -> bool:
    """Whether it holds those very results, whole, with all their pictures."""
    if not is_intact(folder):
        return False
    summary = read_summary(folder)
    return summary.fingerprint == fingerprint and all((folder / name).exists() for name in summary.views)
