"""One scene's results, as a folder."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from bevperc.config import Strict, describe
from bevperc.datasets.plain import Box, box_records, read_lines, write_arrays
from bevperc.datasets.scene import Sample
from bevperc.errors import DatasetError
from bevperc.files import file_sha256
from bevperc.result import Result

SUMMARY, LINES = "scene.json", "results.jsonl"


class Summary(Strict):
    scene: str
    classes: tuple[str, ...]
    fingerprint: str  # Of the bundle, the options and the scene's inputs.
    checksums: dict[str, str]


class ResultLine(Strict):
    id: str
    timestamp: float
    pose: list[list[float]]
    boxes: list[Box] | None = None
    map: str | None = None
    outputs: str | None = None
    warnings: tuple[str, ...] = ()


@contextmanager
def writing_scene(
    folder: Path, scene: str, classes: Sequence[str], fingerprint: str
) -> Iterator[Callable[[str, Sample, Result], None]]:
    """Yields a function that adds a frame, whose files get the stem that it is given."""
    with (folder / LINES).open("wb") as lines:

        def add(stem: str, sample: Sample, result: Result) -> None:
            line: dict[str, Any] = {"id": sample.id, "timestamp": sample.timestamp, "pose": sample.pose.tolist()}
            if result.boxes is not None:
                line["boxes"] = box_records(result.boxes, classes)
            if result.map:
                line["map"] = f"maps/{stem}.npz"
                write_arrays(folder / line["map"], vars(result.map))
            if result.outputs:
                line["outputs"] = f"outputs/{stem}.npz"
                write_arrays(folder / line["outputs"], result.outputs)
            lines.write(to_json(line | {"warnings": result.warnings}) + b"\n")

        yield add
    files = [folder / LINES, *sorted(folder.glob("*/*.npz"))]
    checksums = {file.relative_to(folder).as_posix(): file_sha256(file) for file in files}
    summary = Summary(scene=scene, classes=tuple(classes), fingerprint=fingerprint, checksums=checksums)
    (folder / SUMMARY).write_text(summary.model_dump_json(indent=2) + "\n", encoding="utf-8")


def read_summary(folder: Path) -> Summary:
    try:
        return Summary.model_validate_json((folder / SUMMARY).read_bytes())
    except (OSError, ValidationError) as error:
        reason = describe(error) if isinstance(error, ValidationError) else error.strerror
        raise DatasetError(f"Cannot read {folder / SUMMARY}: {reason}. Run the scene again.") from error


def read_results(folder: Path) -> Iterator[ResultLine]:
    return (line for _, line in read_lines(folder / LINES, ResultLine))


def is_finished(folder: Path, fingerprint: str) -> bool:
    """Whether it holds those very results, whole."""
    try:
        summary = read_summary(folder)
        intact = (file_sha256(folder / name) == checksum for name, checksum in summary.checksums.items())
        return summary.fingerprint == fingerprint and all(intact)
    except (DatasetError, OSError):
        return False
