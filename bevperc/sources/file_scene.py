"""A scene with one file for each image and scan."""

import os
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic_core import to_json

from bevperc.errors import DamagedFileError, DatasetError
from bevperc.files import file_stamp, sha256
from bevperc.frame import LIDAR, Array, Axes, Camera, Frame, FrameWarning
from bevperc.sensors.compressed import NvJpeg, decode_image
from bevperc.sensors.sweeps import Accumulation, SweepBuffer
from bevperc.sources.base import HOPELESS_START, Scene, frames_ahead
from bevperc.sources.lidar import Lidar
from bevperc.sources.scan_files import read_scan


class Shot(NamedTuple):
    """A `Camera` whose image is still in its file."""

    file: Path
    intrinsics: np.ndarray
    extrinsics: np.ndarray
    distortion: Sequence[float] | None = None
    size: tuple[int, int] | None = None  # The height and width that it was calibrated at, if the rig says.
    fisheye: bool = False

    def read(self, on_gpu: Future[dict[Path, Array]] | None) -> Camera:
        image = on_gpu.result().get(self.file) if on_gpu else None
        image = decode_image(self.file) if image is None else image
        if self.size and tuple(image.shape[:2]) != self.size:
            (height, width), (rows, columns, _) = self.size, image.shape
            raise DatasetError(f"{self.file} is {columns}x{rows}, but its camera was calibrated at {width}x{height}.")
        return Camera(image, self.intrinsics, self.extrinsics, self.distortion, fisheye=self.fisheye)


class Scan(NamedTuple):
    file: Path
    timestamp: float
    pose: np.ndarray


@dataclass(frozen=True)
class Sample:
    id: str
    timestamp: float
    pose: np.ndarray
    cameras: Mapping[str, Shot | None]
    scans: tuple[Scan, ...]  # Oldest first, up to its own. There are none if its own is missing.
    warnings: tuple[FrameWarning, ...] = ()

    @property
    def files(self) -> list[Path]:
        return [source.file for source in (*self.cameras.values(), *self.scans) if source]


@dataclass(frozen=True)
class FileScene(Scene):
    name: str
    samples: Sequence[Sample]
    lidar: Lidar | None
    axes: Axes = "model"

    def __len__(self) -> int:
        return len(self.samples)

    def only(self, indices: Sequence[int]) -> "FileScene":
        return replace(self, samples=[self.samples[index] for index in indices[: bisect_left(indices, len(self))]])

    def fingerprint(self) -> str:
        stamps = list(map(file_stamp, dict.fromkeys(file for sample in self.samples for file in sample.files)))
        samples = [sha256(to_json(sample, fallback=np.ndarray.tolist)) for sample in self.samples]
        return sha256(to_json([self.name, self.axes, self.lidar, samples, stamps], fallback=np.ndarray.tolist))

    def frames(self, nvjpeg: NvJpeg | None = None) -> Generator[Frame, None, None]:
        """Later frames are read and decoded on all cores while one is in use."""
        reader = _Reader(self, ThreadPoolExecutor(os.cpu_count()), nvjpeg)
        started: deque[Callable[[], Frame]] = deque()
        try:
            for sample in self.samples:
                started.append(reader.start(sample))
                if len(started) > frames_ahead(len(sample.cameras)):
                    yield started.popleft()()
            while started:
                yield started.popleft()()
        finally:
            reader.pool.shutdown(cancel_futures=True)


class _Reader:
    """A task waits only for those that were queued before it, so the pool cannot deadlock."""

    def __init__(self, scene: FileScene, pool: ThreadPoolExecutor, nvjpeg: NvJpeg | None) -> None:
        self._scene, self.pool, self._nvjpeg = scene, pool, nvjpeg
        self._scans: dict[Path, Future[np.ndarray]] = {}  # The last sample's, most of which the next one needs too.
        self._finished, self._failures = 0, Counter[str]()

    def start(self, sample: Sample) -> Callable[[], Frame]:
        """Returns a function that waits for the frame."""
        cloud = None
        if lidar := self._scene.lidar:
            earlier, files = self._scans, [scan.file for scan in sample.scans]
            self._scans = {file: earlier.get(file) or self.pool.submit(_read_scan, lidar, file) for file in files}
            cloud = self.pool.submit(_accumulate, lidar, sample.scans, self._scans, set(files) - earlier.keys())
        shots = {name: shot for name, shot in sample.cameras.items() if shot}
        images = {shot.file: shot.file for shot in shots.values()}
        on_gpu = self.pool.submit(self._nvjpeg.decode, images) if self._nvjpeg else None
        cameras = {name: self.pool.submit(shot.read, on_gpu) for name, shot in shots.items()}
        return lambda: self._finish(sample, cameras, cloud)

    def _finish(
        self, sample: Sample, reads: dict[str, Future[Camera]], cloud: Future[tuple[Array, list[FrameWarning]]] | None
    ) -> Frame:
        self._finished += 1
        cameras, warnings, points = dict[str, Camera | None].fromkeys(sample.cameras), list(sample.warnings), None
        for name, read in reads.items():
            try:
                cameras[name] = read.result()
            except DamagedFileError as error:
                warnings.append(self._excuse(name, error))
        if cloud and (lidar := self._scene.lidar):
            try:
                points, own = cloud.result()
            except DamagedFileError as error:
                points, own = _no_points(lidar), [self._excuse(LIDAR, error)]
            warnings += own
        frame = Frame(sample.timestamp, sample.pose, cameras, points, self._scene.name, sample.id, tuple(warnings))
        return replace(frame, axes="vehicle") if self._scene.axes == "vehicle" else frame

    def _excuse(self, sensor: str, error: DamagedFileError) -> FrameWarning:
        """One bad file costs that sensor one frame. A sensor whose files are mostly bad fails the scene."""
        self._failures[sensor] += 1
        if (count := self._failures[sensor]) > len(self._scene) / 2 or count == self._finished == HOPELESS_START:
            raise DatasetError(f"{error}. {count} of the first {self._finished} files of {sensor} failed.") from error
        return FrameWarning(f"{error}.", "unreadable_file", sensor)


def _read_scan(lidar: Lidar, file: Path) -> np.ndarray:
    return lidar.arranged(read_scan(file, lidar.columns))


def _no_points(lidar: Lidar) -> np.ndarray:
    return np.empty((0, len(lidar.cloud.columns)), np.float32)


def _accumulate(
    lidar: Lidar, scans: Sequence[Scan], reads: Mapping[Path, Future[np.ndarray]], new: set[Path]
) -> tuple[np.ndarray, list[FrameWarning]]:
    """The cloud, and what went wrong with the scans that are `new` since the last frame."""
    if not scans:
        return _no_points(lidar), []
    own = reads[scans[-1].file].result()
    if lidar.is_accumulated:
        return lidar.as_cloud(own), []
    buffer, warnings = SweepBuffer(**lidar.cloud.model_dump(), origin=lidar.origin), []
    for scan in scans:
        try:
            warning = buffer.add(reads[scan.file].result(), scan.timestamp, scan.pose)
        except DamagedFileError as error:
            warning = FrameWarning(f"{error}.", "unreadable_file", LIDAR)
        if warning and scan.file in new:
            warnings.append(warning)
    cloud = buffer.points()
    cloud.accumulation = Accumulation(lidar.cloud)  # With no time, so that a caller may replay the frame at another.
    return cloud, warnings
