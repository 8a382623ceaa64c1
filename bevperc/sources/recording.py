"""A user's own log: `rig.yaml`, `frames.jsonl` and the files that they name."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field, ValidationError

from bevperc.config import ModelConfig, PointConfig, describe
from bevperc.config.fields import require
from bevperc.config.open_record import OpenRecord
from bevperc.errors import ConfigError, DatasetError, FrameError
from bevperc.frame import Frame, FrameWarning
from bevperc.sensors import values
from bevperc.sensors.calibration import Matrix, is_fisheye
from bevperc.sensors.continuity import Moment
from bevperc.sensors.needs import Needs
from bevperc.sources.base import Source
from bevperc.sources.file_scene import FileScene, Sample, Scan, Shot
from bevperc.sources.lidar import Lidar
from bevperc.sources.records import Box, read_lines
from bevperc.sources.rig import Rig, read_rig
from bevperc.terminal import printable

RIG, FRAMES = "rig.yaml", "frames.jsonl"
MAX_LINES = 1_000_000


def _can_name_a_file(text: str) -> str:
    require("\0" not in text, "a file's name cannot hold a NUL")
    return text


FileName = Annotated[str, AfterValidator(_can_name_a_file)]


class Line(OpenRecord):
    timestamp: float
    pose: Matrix
    id: str | None = None
    images: dict[str, FileName | None] = Field(default_factory=dict)
    extrinsics: dict[str, Matrix] = Field(default_factory=dict)
    points: FileName | None = None
    sweep: bool = False
    labels: list[Box] | None = None
    map: FileName | None = None


class Recording:
    def __init__(self, folder: str | Path, name: str | None = None) -> None:
        self.folder = Path(os.path.realpath(folder))
        self.name = name or self.folder.name

    def frames(
        self,
        *,
        cameras: Sequence[str] | None = None,
        points: PointConfig | bool = True,
        config: ModelConfig | None = None,
    ) -> Iterator[Frame]:
        """As the model of `config` reads them. By default, with all the rig's cameras and the published cloud."""
        if config:
            return self.scene(Needs.of(config)).frames()
        rig = self.rig()
        cloud = points if isinstance(points, PointConfig) else PointConfig() if points and rig.lidar else None
        return self.scene(Needs(tuple(rig.cameras) if cameras is None else cameras, cloud)).frames()

    def scene(self, needs: Needs) -> FileScene:
        rig = self.rig()
        with _at(self.folder / RIG):
            mounts = {name: _mount(rig, name) for name in needs.cameras}
            lidar = _lidar(rig, needs.cloud, needs.origin) if needs.cloud else None
        scans: deque[Scan] = deque(maxlen=1 + (lidar.cloud.sweeps if lidar and not lidar.is_accumulated else 0))
        samples, last, unfinished = [], None, list[str]()
        for where, frame_id, line in self.lines(unfinished.append):
            with _at(where):
                now = Moment(values.seconds("timestamp", line.timestamp), values.pose("pose", line.pose))
                if last and now.moved_in_no_time(last):
                    raise DatasetError(
                        f"Its timestamp repeats while its pose moves by {now.metres_from(last):.2f} m. "
                        "Write the timestamps with their fractions of a second."
                    )
                last = now
                if lidar and "points" not in line.model_fields_set:
                    raise DatasetError("It has no `points`, and the model reads them. Give null for a lost scan.")
                if lidar and line.points is not None:
                    scans.append(Scan(self.folder / line.points, *now))
                if unknown := [name for name in (*line.images, *line.extrinsics) if name not in rig.cameras]:
                    raise DatasetError(f"{RIG} has no camera {unknown[0]}.")
                if not line.sweep:
                    shots = {name: self._shot(line, name, mount) for name, mount in mounts.items()}
                    samples.append(Sample(frame_id, *now, shots, () if line.points is None else tuple(scans)))
        if not samples:
            raise DatasetError(f"{self.folder / FRAMES} has no frames.")
        _refuse_rounded_positions(self.folder / FRAMES, np.array([sample.pose[:2, 3] for sample in samples]))
        for where in unfinished:
            warning = FrameWarning(f"{where} breaks off, so the log ends before it.", "unreadable_file")
            samples[-1] = replace(samples[-1], warnings=(warning,))
        return FileScene(self.name, samples, lidar, rig.axes)

    def lines(self, cut_short: Callable[[str], None] = lambda where: None) -> Iterator[tuple[str, str, Line]]:
        """Each line's place for errors, its frame's id, and its content."""
        seen: set[str] = set()
        for count, (where, line) in enumerate(read_lines(self.folder / FRAMES, Line, cut_short)):
            if count == MAX_LINES:
                raise DatasetError(f"{where}: a log has at most {MAX_LINES} lines. Split it into several.")
            frame_id = f"{len(seen):06}" if line.id is None else line.id
            if not line.sweep:
                if frame_id in seen:
                    raise DatasetError(f"{where}: an earlier frame has the id {frame_id} too.")
                seen.add(frame_id)
            yield where, frame_id, line

    def rig(self) -> Rig:
        with _at(self.folder / RIG):
            return read_rig(self.folder / RIG)

    def _shot(self, line: Line, name: str, mount: Shot) -> Shot | None:
        if name not in line.images:
            raise DatasetError(f"`images` has no {name}. Give null for a frame without one.")
        if name in line.extrinsics:
            mount = mount._replace(extrinsics=values.rigid(f"extrinsics.{name}", line.extrinsics[name]))
        return None if (file := line.images[name]) is None else mount._replace(file=self.folder / file)


class Recordings(Source):
    """The log in `root`, or all those beneath it, each named by its path from there. `only` picks one by name."""

    def __init__(self, root: Path, only: str | None = None) -> None:
        self.root, self._only = Path(os.path.realpath(root)), only

    @cached_property
    def logs(self) -> dict[str, Recording]:
        folders = list(_find_logs(self.root, frozenset())) if os.path.isdir(self.root) else []  # noqa: PTH112
        if not folders:
            raise DatasetError(f"{self.root} is not a folder with {RIG} and {FRAMES}, nor a folder of such logs.")
        paths = {folder: folder.name if folder == self.root else folder.relative_to(self.root) for folder in folders}
        names = {folder: os.fsencode(path).decode(errors="backslashreplace") for folder, path in paths.items()}
        logs = {name: Recording(folder, name) for folder, name in names.items()}
        if self._only is not None and self._only not in logs:
            raise DatasetError(f"{self.root} has no log {self._only}. Its first is {next(iter(logs))}.")
        return {name: log for name, log in logs.items() if self._only in (None, name)}

    def names(self) -> list[str]:
        return list(self.logs)

    def scene(self, name: str, needs: Needs) -> FileScene:
        path = str((log := self.logs[name]).folder)
        if os.fsencode(path).decode(errors="replace") != path:
            raise DatasetError(f"{printable(path)} is not in UTF-8, which the results are written in. Rename it.")
        return log.scene(needs)


def _find_logs(folder: Path, parents: frozenset[str]) -> Iterator[Path]:
    """A folder that cannot be listed, and a link that leads nowhere, count as logs, so that they are reported."""
    try:
        names = sorted(os.listdir(folder))  # noqa: PTH208
    except NotADirectoryError:
        return
    except OSError:
        names = [RIG]
    if RIG in names or FRAMES in names:
        yield folder
    elif (real := os.path.realpath(folder)) not in parents:  # A link can lead back up.
        for name in names:
            if not name.startswith(".") and name != "lost+found":
                yield from _find_logs(folder / name, parents | {real})


def _refuse_rounded_positions(file: Path, positions: np.ndarray) -> None:
    """Far from the origin, float32 leaves every position on a coarse lattice, and so makes even steps uneven."""
    steps = np.diff(positions, axis=0)
    is_far, on_lattice = (
        np.abs(positions).max() > values.MAX_FLOAT32_POSITION,
        positions == positions.astype(np.float32),
    )
    if is_far and on_lattice.all() and len(np.unique(steps[steps.any(1)], axis=0)) > 1 and (positions % 1).any():
        raise DatasetError(
            f"{file}: its poses have been rounded to float32, which is too coarse this far out. Use float64."
        )


@contextmanager
def _at(place: str | Path) -> Iterator[None]:
    try:
        yield
    except (ConfigError, DatasetError, FrameError, ValidationError) as error:
        raise DatasetError(f"{place}: {describe(error) if isinstance(error, ValidationError) else error}") from error


def _mount(rig: Rig, name: str) -> Shot:
    if (camera := rig.cameras.get(name)) is None:
        raise DatasetError(
            f"It has no camera {name}, only {list(rig.cameras)}. Export the bundle with the rig's names in --cameras."
        )
    intrinsics = values.intrinsics(f"cameras.{name}.intrinsics", camera.intrinsics)
    extrinsics = values.rigid(f"cameras.{name}.extrinsics", camera.extrinsics)
    return Shot(Path(), intrinsics, extrinsics, camera.distortion, camera.size, is_fisheye(camera.distortion_model))


def _lidar(rig: Rig, cloud: PointConfig, origin: tuple[float, float]) -> Lidar:
    if rig.lidar is None:
        raise DatasetError("It has no `lidar`, and the model reads points.")
    mount = None if rig.lidar.extrinsics is None else values.rigid("lidar.extrinsics", rig.lidar.extrinsics)
    (lidar := Lidar(rig.lidar.columns, cloud, mount, origin if rig.axes == "vehicle" else (0.0, 0.0))).check(
        "lidar.columns"
    )
    return lidar
