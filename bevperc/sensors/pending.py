"""A frame whose readings are chosen and placed, with the costly work still to do. Any thread can do that."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from bevperc.errors import DamagedFileError
from bevperc.frame import Camera, Frame, FrameWarning
from bevperc.sensors.axes import move_points
from bevperc.sensors.compressed import COMPRESSED, NvJpeg, decode_image
from bevperc.sensors.continuity import Moment
from bevperc.sensors.needs import Needs
from bevperc.sensors.sweeps import Sweep, accumulate
from bevperc_plugins import ENCODINGS


class Absence(NamedTuple):
    """Why a sensor gave a frame nothing."""

    text: str
    has_started: bool = True


@dataclass
class JoinedScans:
    """One moment's scans, each with the transform from its own axes to the vehicle's at that moment."""

    scans: Sequence[tuple[np.ndarray, np.ndarray]]
    moment: Moment
    needs: Needs

    @cached_property
    def sweep(self) -> Sweep:
        assert self.needs.cloud
        joined, end = np.concatenate([points for points, _ in self.scans]), 0
        for points, transform in self.scans:
            move_points(joined[end : (end := end + len(points))], transform)
        return Sweep.of(joined, self.moment, self.needs.cloud, self.needs.origin)


@dataclass(frozen=True)
class PendingFrame:
    frame: Frame  # It has no points yet, and its images may be compressed.
    sweeps: Sequence[JoinedScans]  # Newest first. There are none if the frame has no scan of its own.
    needs: Needs
    unused: Mapping[str, Absence]

    def build(self, nvjpeg: NvJpeg | None = None) -> Frame:
        cameras, warnings = dict(self.frame.cameras), list(self.frame.warnings)
        points: np.ndarray | None = None
        compressed = {name: camera for name, camera in cameras.items() if camera and is_compressed(camera)}
        on_gpu = nvjpeg.decode({name: camera.image for name, camera in compressed.items()}) if nvjpeg else {}
        decoding = {
            name: _decoders().submit(decode_image, camera.image, f"of {name}")
            for name, camera in compressed.items()
            if name not in on_gpu
        }
        if (cloud := self.needs.cloud) and self.sweeps:
            points = accumulate((scans.sweep for scans in self.sweeps), cloud)
        elif cloud:
            points = np.empty((0, len(cloud.columns)), np.float32)
        for name, camera in compressed.items():
            try:
                image = on_gpu[name] if name in on_gpu else decoding[name].result()
            except DamagedFileError as error:
                cameras[name] = None
                warnings.append(FrameWarning(f"{error}.", "unreadable_file", name))
            else:
                encoding = "rgb8" if camera.encoding in COMPRESSED else camera.encoding
                is_one_plane = ENCODINGS[encoding].channels == 1
                cameras[name] = replace(camera, image=image[..., 0] if is_one_plane else image, encoding=encoding)
        return replace(self.frame, cameras=cameras, points=points, warnings=tuple(warnings))


def is_compressed(camera: Camera) -> bool:
    """Bytes with a raw `encoding` are a compressed picture of such pixels, as ROS makes of Bayer images."""
    return isinstance(camera.image, bytes)


@cache
def _decoders() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "bevperc-decode")
