"""A scene as plain data that can be sent to another machine: where its files are, and how they become frames."""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic_core import to_json

from bevperc.config import PointConfig
from bevperc.datasets.image_files import NvJpeg, read_image
from bevperc.datasets.scan_files import read_scan
from bevperc.errors import DatasetError
from bevperc.files import sha256
from bevperc.frame import Array, Camera, Frame
from bevperc.sensors.sweeps import SweepBuffer

MOST_FRAMES_AHEAD = 8
INTENSITY_NAMES = ("intensity", "reflectivity", "reflectance", "remission", "signal", "i")


class Shot(NamedTuple):
    """A `Camera` whose image is still in its file."""

    file: Path
    intrinsics: np.ndarray
    extrinsics: np.ndarray
    distortion: Sequence[float] | None = None

    def read(self, on_gpu: Future[dict[Path, Array]] | None) -> Camera:
        image = on_gpu.result().get(self.file) if on_gpu else None
        image = read_image(self.file) if image is None else image
        return Camera(image, self.intrinsics, self.extrinsics, self.distortion)


class Scan(NamedTuple):
    file: Path
    timestamp: float
    pose: np.ndarray


class Lidar(NamedTuple):
    """What the scans' files hold, and the cloud that the model wants of them."""

    columns: tuple[str, ...]
    cloud: PointConfig
    extrinsics: np.ndarray | None = None

    @property
    def ordered(self) -> tuple[str, ...]:
        """The columns as `read` gives them: any intensity is the fourth, and the others keep their order."""
        intensity = [name for name in INTENSITY_NAMES if name in self.columns][:1]
        return tuple(dict.fromkeys([*self.columns[:3], *intensity, *self.columns]))

    def read(self, file: Path) -> np.ndarray:
        scan = read_scan(file, self.columns)
        if self.ordered != self.columns:
            scan = scan[:, [self.columns.index(name) for name in self.ordered]]
        if self.extrinsics is not None:
            scan[:, :3] = scan[:, :3] @ self.extrinsics[:3, :3].T + self.extrinsics[:3, 3]
        return scan

    def accumulate(self, scans: Sequence[Scan], points: Sequence[np.ndarray]) -> np.ndarray:
        if "age" in self.columns:  # The file holds the whole cloud already.
            return points[-1][:, [self.ordered.index("age") if n is None else n for n in self.cloud.scan_columns]]
        buffer = SweepBuffer(**self.cloud.model_dump())
        for scan, rows in zip(scans, points, strict=True):
            buffer.add(rows, scan.timestamp, scan.pose)
        return buffer.points()


@dataclass(frozen=True)
class Sample:
    id: str
    timestamp: float
    pose: np.ndarray
    cameras: Mapping[str, Shot | None]
    scans: tuple[Scan, ...]  # Oldest first, up to its own.

    @property
    def files(self) -> list[Path]:
        return [source.file for source in (*self.cameras.values(), *self.scans) if source]


@dataclass(frozen=True)
class Scene:
    name: str
    samples: Sequence[Sample]
    lidar: Lidar | None

    def thinned(self, stride: int, limit: int | None) -> "Scene":
        return replace(self, samples=self.samples[::stride][:limit])

    def fingerprint(self) -> str:
        """It changes with any input. Files count by their sizes and times, which spares reading them."""
        try:
            files = dict.fromkeys(file for sample in self.samples for file in sample.files)
            stamps = [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in map(Path.stat, files)]
        except OSError as error:
            raise DatasetError(f"Cannot read {error.filename}: {error.strerror}.") from error
        samples = [sha256(to_json(sample, fallback=np.ndarray.tolist)) for sample in self.samples]
        return sha256(to_json([self.name, self.lidar, samples, stamps], fallback=np.ndarray.tolist))

    def frames(self, nvjpeg: NvJpeg | None = None) -> Generator[Frame, None, None]:
        """Later frames are read and decoded on all cores while one is in use."""
        threads = os.cpu_count() or 1
        pool = ThreadPoolExecutor(threads)
        scans: dict[Path, Future[np.ndarray]] = {}  # The last sample's, most of which the next one needs too.

        def start(sample: Sample) -> Callable[[], Frame]:
            nonlocal scans
            cloud = None
            if lidar := self.lidar:
                scans = {file: scans.get(file) or pool.submit(lidar.read, file) for file, *_ in sample.scans}
                reads = [scans[scan.file] for scan in sample.scans]  # Queued first, so waiting for them is safe.
                cloud = pool.submit(lambda: lidar.accumulate(sample.scans, [read.result() for read in reads]))
            shots = {name: shot for name, shot in sample.cameras.items() if shot}
            pinholes = [shot.file for shot in shots.values() if shot.distortion is None]  # Lenses need the host.
            on_gpu = pool.submit(nvjpeg.read, pinholes) if nvjpeg else None
            images = {name: pool.submit(shot.read, on_gpu) for name, shot in shots.items()}
            return lambda: Frame(
                sample.timestamp,
                sample.pose,
                {name: images[name].result() if name in images else None for name in sample.cameras},
                cloud.result() if cloud else None,
                self.name,
            )

        started: deque[Callable[[], Frame]] = deque()
        try:
            for sample in self.samples:
                started.append(start(sample))
                if len(started) > min(math.ceil(threads / max(len(sample.cameras), 1)), MOST_FRAMES_AHEAD):
                    yield started.popleft()()
            while started:
                yield started.popleft()()
        finally:
            pool.shutdown(cancel_futures=True)
