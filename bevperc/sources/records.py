"""Boxes and maps in files. A recording's labels and a run's results have the same form."""

import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from bevperc.config import describe
from bevperc.config.open_record import OpenRecord
from bevperc.errors import DatasetError
from bevperc.result import Boxes, Map

MAX_LINE_CHARACTERS = 2**24
Line = TypeVar("Line", bound=BaseModel)


class Box(OpenRecord):
    name: Annotated[str, Field(alias="class")]
    center: tuple[float, float, float]
    size: tuple[float, float, float]
    yaw: float
    velocity: tuple[float, float] | None = None
    score: float = 1.0
    track_id: str | None = None
    confirmed: bool = True


def box_records(boxes: Boxes, classes: Sequence[str]) -> list[dict[str, Any]]:
    columns = {
        "center": boxes.centers,
        "size": boxes.sizes,
        "yaw": boxes.yaws,
        "velocity": boxes.velocities,
        "score": boxes.scores,
        "track_id": boxes.track_ids,
        "confirmed": boxes.confirmed,
    }
    lists = {"class": [classes[label] for label in boxes.labels.tolist()]}
    lists |= {key: column.tolist() for key, column in columns.items() if column is not None}
    return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]


def to_boxes(records: Sequence[Box], classes: Sequence[str]) -> Boxes:
    """Those of `classes`. Their track ids are text."""
    labels = {name: label for label, name in enumerate(classes)}
    records = [box for box in records if box.name in labels]
    moving, tracked = all(box.velocity for box in records), all(box.track_id is not None for box in records)
    return Boxes(
        centers=np.reshape([box.center for box in records], (-1, 3)),
        sizes=np.reshape([box.size for box in records], (-1, 3)),
        yaws=np.array([box.yaw for box in records]),
        velocities=np.array([box.velocity for box in records]).reshape(-1, 2) if moving else None,
        scores=np.array([box.score for box in records]),
        labels=np.array([labels[box.name] for box in records], np.int64),
        track_ids=np.array([box.track_id for box in records], str) if tracked else None,
        confirmed=np.array([box.confirmed for box in records], bool) if tracked else None,
    )


def write_arrays(file: Path, arrays: dict[str, Any]) -> None:
    """As `np.savez`, which cannot take every name, and whose bytes depend on the time."""
    file.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(file, "w") as archive:
        for name, value in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(value))


def read_map(file: Path) -> Map:
    try:
        with np.load(file) as saved:
            x, y = saved["corner"].tolist()
            grid = Map(saved["probabilities"], tuple(saved["classes"].tolist()), (x, y), float(saved["cell"]))
    except Exception as error:  # A damaged file can fail in any way.
        raise DatasetError(f"Cannot read the map {file}: {error}") from error
    if grid.probabilities.ndim != 3 or len(grid.probabilities) != len(grid.classes):
        raise DatasetError(f"{file}: probabilities is {list(grid.probabilities.shape)}; expected [class, x, y].")
    return grid


def read_lines(
    file: Path, kind: type[Line], cut_short: Callable[[str], None] | None = None
) -> Iterator[tuple[str, Line]]:
    """Each JSON line that is not blank, after the words that place it in an error.

    A last line that breaks off, as after a power loss, is an error unless there is a `cut_short` to give its place to.
    """
    try:
        with file.open(encoding="utf-8-sig") as text:
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS), ""), start=1):
                if line.strip():
                    yield f"{file}, line {number}", kind.model_validate_json(line)
    except ValidationError as error:
        is_unfinished = not line.endswith("\n") and len(line) < MAX_LINE_CHARACTERS
        if not (cut_short and number > 1 and is_unfinished and error.errors()[0]["type"] == "json_invalid"):
            raise DatasetError(f"{file}, line {number}: {describe(error)}") from error
        cut_short(f"{file}, line {number}")
    except (OSError, UnicodeError) as error:
        raise DatasetError(f"Cannot read {file} as UTF-8 text: {error}") from error
