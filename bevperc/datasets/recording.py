"""A user's own log: `rig.yaml`, `frames.jsonl` and the files that they name."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, Field, ValidationError

from bevperc.config import PointConfig, Strict, describe
from bevperc.config.fields import Names
from bevperc.config.text import parse_yaml, read_small
from bevperc.datasets.plain import Box, read_lines
from bevperc.datasets.scene import INTENSITY_NAMES, Lidar, Sample, Scan, Scene, Shot
from bevperc.errors import ConfigError, DatasetError, FrameError
from bevperc.frame import Frame
from bevperc.sensors import values

FORMAT_VERSION = 1
RIG, FRAMES = "rig.yaml", "frames.jsonl"
MOST_LINES = 1_000_000

Matrix = list[list[float]]


class RigCamera(Strict):
    intrinsics: Matrix
    extrinsics: Matrix
    distortion: list[float] | None = None


class RigLidar(Strict):
    columns: Annotated[Names, Field(min_length=3)]
    extrinsics: Matrix | None = None


class Rig(Strict):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    format_version: int
    cameras: dict[str, RigCamera] = Field(default_factory=dict)
    lidar: RigLidar | None = None


class Line(Strict):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    timestamp: float
    pose: Matrix
    id: str | None = None
    images: dict[str, str | None] = Field(default_factory=dict)
    extrinsics: dict[str, Matrix] = Field(default_factory=dict)
    points: str | None = None
    sweep: bool = False
    labels: list[Box] | None = None
    map: str | None = None


class Recording:
    def __init__(self, folder: str | Path, name: str | None = None) -> None:
        self.folder = Path(folder).resolve()
        self.name = name or self.folder.name

    def frames(self, *, cameras: Sequence[str] | None = None, points: PointConfig | bool = True) -> Iterator[Frame]:
        """By default, with all the rig's cameras, and any cloud as the published models read it."""
        rig = self._rig()
        cloud = points if isinstance(points, PointConfig) else PointConfig() if points and rig.lidar else None
        return self.scene(tuple(rig.cameras) if cameras is None else cameras, cloud).frames()

    def scene(self, cameras: Sequence[str], cloud: PointConfig | None) -> Scene:
        rig = self._rig()
        with _at(self.folder / RIG):
            mounts, lidar = {name: _mount(rig, name) for name in cameras}, _lidar(rig, cloud) if cloud else None
        scans: deque[Scan] = deque(maxlen=1 + (cloud.sweeps if cloud and lidar and "age" not in lidar.columns else 0))
        samples = []
        for where, frame_id, line in self.lines():
            with _at(where):
                timestamp, pose = values.seconds("timestamp", line.timestamp), values.rigid("pose", line.pose)
                if lidar:
                    if line.points is None:
                        raise DatasetError("It has no `points`, and the model reads them.")
                    scans.append(Scan(self.folder / line.points, timestamp, pose))
                if unknown := [name for name in (*line.images, *line.extrinsics) if name not in rig.cameras]:
                    raise DatasetError(f"{RIG} has no camera {unknown[0]}.")
                if not line.sweep:
                    shots = {name: self._shot(line, name, mount) for name, mount in mounts.items()}
                    samples.append(Sample(frame_id, timestamp, pose, shots, tuple(scans)))
        if not samples:
            raise DatasetError(f"{self.folder / FRAMES} has no frames.")
        return Scene(self.name, samples, lidar)

    def lines(self) -> Iterator[tuple[str, str, Line]]:
        """Each line's place for errors, its frame's id, and its content."""
        seen: set[str] = set()
        for count, (where, line) in enumerate(read_lines(self.folder / FRAMES, Line)):
            if count == MOST_LINES:
                raise DatasetError(f"{where}: a log has at most {MOST_LINES} lines. Split it into several.")
            frame_id = f"{len(seen):06}" if line.id is None else line.id
            if not line.sweep:
                if frame_id in seen:
                    raise DatasetError(f"{where}: an earlier frame has the id {frame_id} too.")
                seen.add(frame_id)
            yield where, frame_id, line

    def _rig(self) -> Rig:
        with _at(self.folder / RIG):
            settings = parse_yaml(read_small(self.folder / RIG))
            if isinstance(version := settings.get("format_version"), int) and version > FORMAT_VERSION:
                raise DatasetError(f"It has format {version}, and this bevperc reads up to {FORMAT_VERSION}. Upgrade.")
            return Rig.model_validate(settings)

    def _shot(self, line: Line, name: str, mount: Shot) -> Shot | None:
        if name not in line.images:
            raise DatasetError(f"`images` has no {name}. Give null for a frame without one.")
        if name in line.extrinsics:
            mount = mount._replace(extrinsics=values.rigid(f"extrinsics.{name}", line.extrinsics[name]))
        return None if (file := line.images[name]) is None else mount._replace(file=self.folder / file)


def find_recordings(root: Path) -> list[Recording]:
    """The log in `root`, or all those beneath it, each named by its path from there."""

    def search(folder: Path, parents: frozenset[Path]) -> Iterator[Path]:
        if (folder / RIG).exists() or (folder / FRAMES).exists():
            yield folder
        elif folder.resolve() not in parents:  # A link can lead back up.
            for child in sorted(folder.iterdir()):
                if child.is_dir() and not child.name.startswith("."):
                    yield from search(child, parents | {folder.resolve()})

    if not (folders := list(search(root, frozenset())) if root.is_dir() else []):
        raise DatasetError(f"{root} is not a folder with {RIG} and {FRAMES}, nor a folder of such logs.")
    return [Recording(folder, None if folder == root else folder.relative_to(root).as_posix()) for folder in folders]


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
    return Shot(Path(), intrinsics, values.rigid(f"cameras.{name}.extrinsics", camera.extrinsics), camera.distortion)


def _lidar(rig: Rig, cloud: PointConfig) -> Lidar:
    if rig.lidar is None:
        raise DatasetError("It has no `lidar`, and the model reads points.")
    columns, mount = rig.lidar.columns, rig.lidar.extrinsics
    if columns[:3] != ("x", "y", "z"):
        raise DatasetError(f"lidar.columns is {list(columns)}; expected it to start with x, y, z.")
    lidar = Lidar(columns, cloud, None if mount is None else values.rigid("lidar.extrinsics", mount))
    lacks_intensity = "intensity" in cloud.columns and not set(INTENSITY_NAMES) & set(columns)
    if lacks_intensity or any(n is not None and lidar.ordered[n : n + 1] in ((), ("age",)) for n in cloud.scan_columns):
        raise DatasetError(f"lidar.columns is {list(columns)}, but the model reads {cloud.layout}.")
    return lidar
