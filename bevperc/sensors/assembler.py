"""From stamped images, scans and poses to frames in vehicle axes. Bags, the ROS node and users' loops share it."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bevperc.errors import ConfigError, FrameError
from bevperc.frame import MAX_POINTS, Camera, Frame, FrameWarning
from bevperc.sensors import values
from bevperc.sensors.arrays import kept
from bevperc.sensors.compressed import COMPRESSED
from bevperc.sensors.continuity import Moment
from bevperc.sensors.geometry import inverse
from bevperc.sensors.needs import Needs
from bevperc.sensors.pending import Absence, JoinedScans, PendingFrame
from bevperc.sensors.sweeps import checked_scan, warn_of_break
from bevperc.sensors.synchronizer import RESTART, Group, Reading, Synchronizer
from bevperc.sensors.transforms import Placement, TransformTree

VEHICLE, WORLD = "base_link", "world"
PATIENCE, MAX_SKEW = 0.3, 0.15  # Seconds.
LATE_START = 5.0  # Seconds. A sensor whose first reading is further ahead than this has another clock.
MAX_INTENSITY = 255.0


class _Mounted(NamedTuple):
    """A camera or a scan, with the transform from its own axes to those of `parent`."""

    data: Camera | np.ndarray | None
    extrinsics: np.ndarray
    parent: str
    warnings: tuple[FrameWarning, ...] = ()


class Assembler:
    """`Engine.assembler` makes one. It serves one thread at a time.

    The first LiDAR sets the frames' times, or without one the first camera. A frame takes each other sensor's nearest
    reading within `max_skew` seconds, and waits up to `patience` seconds for those and for its pose.
    With `live`, each sensor must deliver in order, and `frames` gives only the newest of those that are ready.
    `vehicle` and `world` name those axes in `transforms`. If they are the same, the vehicle stands still.
    """

    def __init__(
        self,
        needs: Needs,
        lidars: Sequence[str],
        *,
        patience: float = PATIENCE,
        max_skew: float = MAX_SKEW,
        live: bool = False,
        vehicle: str = VEHICLE,
        world: str | None = None,
        scene: str = "",
    ) -> None:
        names = [*lidars, *needs.cameras]
        if isinstance(lidars, str) or not names or len(set(names)) < len(names) or (needs.cloud and not lidars):
            raise ConfigError(f"lidars is {lidars!r}; expected a list of names that differ, also from the cameras'.")
        if not (0 < patience <= 60 and 0 <= max_skew <= 60):
            raise ConfigError(f"patience is {patience} and max_skew {max_skew}; expected seconds, up to 60.")
        self._needs, self._lidars, self._live, self._scene = needs, lidars, live, scene
        self.transforms = TransformTree(vehicle, world, max_skew)
        self._world = world or WORLD
        self._synchronizer = Synchronizer(names, patience, max_skew, in_order=live)
        self._sweeps: deque[JoinedScans] = deque(maxlen=1 + needs.cloud.sweeps if needs.cloud else 0)
        self._ready: list[PendingFrame] = []
        self._count = self._breaks = self._lost_reported = 0
        self._had_pose = True

    @property
    def lost(self) -> int:
        """How many of the leading sensor's readings made no frame, since they came too late or repeated a stamp."""
        return self._synchronizer.lost

    def add_pose(self, timestamp: float, pose: ArrayLike) -> None:
        """4x4, from the vehicle's axes to any fixed world axes."""
        placement = Placement.of(values.pose("pose", pose))
        self.add_transform(self._world, self.transforms.vehicle, placement, values.seconds("timestamp", timestamp))

    def add_transform(self, parent: str, child: str, placement: Placement, timestamp: float | None) -> None:
        if timestamp is not None and timestamp < self._synchronizer.last - RESTART:
            self.transforms.forget(timestamp + RESTART, child)
        self.transforms.add(parent, child, placement, timestamp)

    def add_image(self, name: str, timestamp: float, camera: Camera, *, parent: str | None = None) -> None:
        """`timestamp` is that of the exposure. `camera.extrinsics` leads to the vehicle's axes, or to `parent`."""
        if name not in self._needs.cameras or not isinstance(camera, Camera):
            raise FrameError(f"Expected one of {list(self._needs.cameras)} with a bevperc.Camera, got {name!r}.")
        extrinsics = values.rigid(f"The extrinsics of {name}", camera.extrinsics)
        intrinsics = values.intrinsics(f"The intrinsics of {name}", camera.intrinsics)
        field = f"The image of {name}"
        image = values.file_bytes(field, camera.image) if camera.encoding in COMPRESSED else kept(field, camera.image)
        own = replace(camera, image=image, intrinsics=intrinsics)
        self._add(name, timestamp, _Mounted(own, extrinsics, parent or self.transforms.vehicle))

    def add_scan(
        self,
        name: str,
        timestamp: float,
        scan: ArrayLike | None,
        extrinsics: ArrayLike | None = None,
        *,
        parent: str | None = None,
        intensity_scale: float | None = None,
    ) -> None:
        """`scan` is x, y, z, intensity and any further columns. `extrinsics` leads to the vehicle's axes, or `parent`.

        A model that reads no points needs only the timestamp.
        """
        if name not in self._lidars:
            raise FrameError(f"There is no LiDAR {name!r}. This assembler was made for {list(self._lidars)}.")
        if (cloud := self._needs.cloud) is None:
            self._add(name, timestamp, _Mounted(None, np.eye(4), self.transforms.vehicle))
            return
        mount = np.eye(4) if extrinsics is None else values.rigid(f"The extrinsics of {name}", extrinsics)
        columns = 1 + max(column or 0 for column in cloud.scan_columns)
        raw = checked_scan(f"The scan of {name}", () if scan is None else scan, cloud)[:, :columns]
        if len(raw) > MAX_POINTS:
            raise FrameError(f"The scan of {name} has {len(raw)} points; expected at most {MAX_POINTS}.")
        # Drivers give a ray with no return as zeros or as NaN.
        reach = np.abs(raw[:, 0]) + np.abs(raw[:, 1]) + np.abs(raw[:, 2])
        points = raw.compress((reach > 0) & (reach < math.inf), axis=0).astype(np.float32, copy=False)
        warnings = _scale_intensity(name, points, intensity_scale) if "intensity" in cloud.columns else ()
        self._add(name, timestamp, _Mounted(points, mount, parent or self.transforms.vehicle, warnings))

    def frames(self) -> Iterator[Frame]:
        """Those that are ready now. Call it after adding."""
        return (each.build() for each in self.pending()[-1 if self._live else 0 :])

    def finish(self) -> Iterator[Frame]:
        """At the end of a log: the frames that are still waiting, with what they have."""
        return (each.build() for each in self.pending(finishing=True))

    def pending(self, *, finishing: bool = False) -> list[PendingFrame]:
        """All the frames that are ready, not yet built, for a caller who skips some or builds them elsewhere."""
        ready, self._ready = self._ready, []
        while group := self._synchronizer.take(self._is_placed, finishing=finishing):
            ready.append(self._place(group))
        return ready

    def report_lost(self) -> list[FrameWarning]:
        """A warning about the readings that were `lost` since the last frame, if any were. Call it at a log's end."""
        count, self._lost_reported = self.lost - self._lost_reported, self.lost
        text = f"{count} readings made no frame, since they came late or repeated a timestamp."
        return [FrameWarning(text, "late_reading")] if count else []

    def _add(self, name: str, timestamp: float, content: _Mounted) -> None:
        timestamp = values.seconds(f"The timestamp of {name}", timestamp)
        if self._synchronizer.starts_again(name, timestamp):
            self._ready = self.pending(finishing=True)
            self._synchronizer.restart(timestamp)
            self.transforms.forget(timestamp + RESTART)
        self._synchronizer.add(name, timestamp, content)

    def _is_placed(self, group: Group) -> bool:
        """Whether the mounts are known, and the pose is too or has stopped coming."""
        readings, newest = group.readings.values(), self.transforms.newest_pose()
        if any(self.transforms.mount(each.content.parent, each.timestamp) is None for each in readings):
            return False
        if newest is None:
            return not self._had_pose
        return newest >= max(each.timestamp for each in readings) or not (self._had_pose or newest >= group.timestamp)

    def _place(self, group: Group) -> PendingFrame:
        pose, warnings = self._pose(group.timestamp)
        moment = Moment(group.timestamp, np.eye(4) if pose is None else pose)
        unused = {name: _why_missing(name, seconds) for name, seconds in group.misses.items()}
        cameras, scans = dict[str, Camera | None].fromkeys(self._needs.cameras), []
        for name, reading in group.readings.items():
            if (to_vehicle := self._to_vehicle(reading, group.timestamp, pose)) is None:
                unused[name] = self._why_not_mounted(name, reading.content.parent)
            elif name in cameras:
                cameras[name] = replace(reading.content.data, extrinsics=to_vehicle)
            else:
                scans.append((reading.content.data, to_vehicle))
                warnings += reading.content.warnings
        if self._needs.cloud is None:  # Then a LiDAR only keeps the time.
            unused = {name: reason for name, reason in unused.items() if name in cameras}
        elif scans:
            warnings += self._add_sweep(JoinedScans(scans, moment, self._needs))
        warnings += [
            FrameWarning(f"{why.text}, so it was left out.", "stale_sensor", name) for name, why in unused.items()
        ]
        warnings += self.report_lost()
        scene = f"{self._scene}, part {self._breaks + 1}" if self._breaks else self._scene
        frame = Frame(*moment, cameras, None, scene, f"{self._count:06}", tuple(warnings), "vehicle")
        self._count += 1
        return PendingFrame(frame, tuple(self._sweeps) if scans else (), self._needs, unused)

    def _pose(self, timestamp: float) -> tuple[np.ndarray | None, list[FrameWarning]]:
        """A frame with no pose is cut off from those before and after it, since their scans and boxes would smear."""
        pose = self.transforms.pose(timestamp)
        if pose is None or not self._had_pose:
            self._breaks += 1
            self._sweeps.clear()
        self._had_pose = pose is not None
        if pose is not None:
            return pose, []
        text = (
            f"The pose of {self.transforms.vehicle} is not known at this time, so the frame ran without history. "
            f"If it stands still, give `world: {self.transforms.vehicle}`."
        )
        return None, [FrameWarning(text, "no_pose")]

    def _to_vehicle(self, reading: Reading, timestamp: float, pose: np.ndarray | None) -> np.ndarray | None:
        """From the sensor's axes when it fired to the vehicle's at the frame's time."""
        if (mount := self.transforms.mount(reading.content.parent, reading.timestamp)) is None:
            return None
        if pose is not None and reading.timestamp != timestamp:
            then = self.transforms.pose(reading.timestamp)
            if then is not None and (then != pose).any():
                mount = inverse(pose) @ then @ mount
        return mount @ reading.content.extrinsics

    def _add_sweep(self, scans: JoinedScans) -> list[FrameWarning]:
        assert self._needs.cloud
        warning = warn_of_break(scans.moment, self._sweeps[0].moment, self._needs.cloud) if self._sweeps else None
        if warning:
            self._sweeps.clear()
        self._sweeps.appendleft(scans)
        return [warning] if warning else []

    def _why_not_mounted(self, name: str, parent: str) -> Absence:
        known = ", ".join(self.transforms.names) or "none"
        vehicle = self.transforms.vehicle
        return Absence(f"{name} is in {parent}, and no transform joins that to {vehicle} (known: {known})")


def _why_missing(name: str, seconds: float | None) -> Absence:
    if seconds is None:
        return Absence(f"Nothing has come from {name}", has_started=False)
    return Absence(
        f"The nearest reading of {name} is {seconds:+.3f} s from the frame", has_started=not 0 < seconds < LATE_START
    )


def _scale_intensity(name: str, points: np.ndarray, scale: float | None) -> tuple[FrameWarning, ...]:
    """In place. With no scale stated, it tells if the values are not what the published models were trained on."""
    if scale is not None:
        points[:, 3] *= scale
        return ()
    highest = np.fmax.reduce(points[:, 3], initial=0)
    if not (0 < highest <= 1 or highest > MAX_INTENSITY):
        return ()
    text = (
        f"The intensity of {name} goes up to {highest:.4g}, and the published models expect 0 to 255. "
        "State its `intensity_scale`, which is 1 if your model was trained on such values."
    )
    return (FrameWarning(text, "intensity_range", name),)
