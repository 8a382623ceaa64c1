"""A tree of named axes and the transforms between them over time, as ROS's tf keeps it."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from bevperc.sensors.continuity import LONGEST_GAP
from bevperc.sensors.geometry import inverse
from bevperc.sensors.rotations import rigid_transform

MAX_SAMPLES = 4096  # Of one transform: 20 s at 200 Hz.
MAX_EDGES = 1024
WORLD_NAMES = ("world", "earth", "map", "odom")  # A vehicle that is fixed to one of these stands still.


class Placement(NamedTuple):
    quaternion: Sequence[float]
    translation: Sequence[float]

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Placement":
        return cls(Rotation.from_matrix(matrix[:3, :3]).as_quat().tolist(), matrix[:3, 3].tolist())

    def towards(self, other: "Placement", share: float) -> "Placement":
        """At a steady speed and rate of turn. A share beyond 0 to 1 extrapolates."""
        start, end = Rotation.from_quat(self.quaternion), Rotation.from_quat(other.quaternion)
        turned = start * Rotation.from_rotvec(share * (start.inv() * end).as_rotvec())
        position = [a + share * (b - a) for a, b in zip(self.translation, other.translation, strict=True)]
        return Placement(turned.as_quat(), position)


class _Edge:
    """From a child's axes to its parent's. A static one has one placement and no timestamps."""

    def __init__(self, parent: str) -> None:
        self.parent = parent
        self.timestamps: list[float] = []
        self.placements: list[Placement] = []
        self.moves = False
        self._fixed: np.ndarray | None = None

    def add(self, timestamp: float, placement: Placement) -> None:
        self.moves = self.moves or (bool(self.placements) and placement != self.placements[-1])
        index = bisect_left(self.timestamps, timestamp)
        end = index + (self.timestamps[index : index + 1] == [timestamp])
        self.timestamps[index:end], self.placements[index:end] = [timestamp], [placement]
        del self.timestamps[:-MAX_SAMPLES], self.placements[:-MAX_SAMPLES]

    def knows(self, timestamp: float, reach: float) -> bool:
        """Whether that time lies between two samples that are close enough, or within `reach` of one."""
        index = bisect_left(self.timestamps, timestamp)
        around = self.timestamps[max(index - 1, 0) : index + 1]
        is_between = len(around) == 2 and around[1] - around[0] <= LONGEST_GAP
        return is_between or min(abs(timestamp - each) for each in around) <= reach

    def at(self, timestamp: float, reach: float) -> np.ndarray:
        """Extrapolated for `reach` seconds past the samples. Further out, the nearest one holds."""
        if not self.moves:
            if self._fixed is None:
                self._fixed = rigid_transform(*self.placements[0])
            return self._fixed
        times, index = self.timestamps, bisect_left(self.timestamps, timestamp)
        nearest = min(range(max(index - 1, 0), min(index + 1, len(times))), key=lambda i: abs(times[i] - timestamp))
        side = 1 if timestamp > times[nearest] else -1
        for other in (nearest + side, nearest - side) if timestamp != times[nearest] else ():
            if 0 <= other < len(times) and abs(span := times[other] - times[nearest]) <= LONGEST_GAP:
                if (share := (timestamp - times[nearest]) / span) > 0 or abs(timestamp - times[nearest]) <= reach:
                    return rigid_transform(*self.placements[nearest].towards(self.placements[other], share))
                break
        return rigid_transform(*self.placements[nearest])


class TransformTree:
    """It knows where the `vehicle` is in the `world`, which by default is the root of the vehicle's tree."""

    def __init__(self, vehicle: str, world: str | None, reach: float) -> None:
        self.vehicle, self._world, self._reach = vehicle, world, reach
        self._edges: dict[str, _Edge] = {}

    def add(self, parent: str, child: str, placement: Placement, timestamp: float | None = None) -> None:
        """With no timestamp it is static. One that would close a loop is passed over, as tf does."""
        if child in self._lineage(parent) or (child not in self._edges and len(self._edges) >= MAX_EDGES):
            return
        edge = self._edges.get(child)
        if edge is None or edge.parent != parent or timestamp is None or not edge.timestamps:
            self._edges[child] = edge = _Edge(parent)
        if timestamp is None:
            edge.placements.append(placement)
        else:
            edge.add(timestamp, placement)

    def forget(self, after: float, child: str | None = None) -> None:
        """Drops one transform, or all, that has samples from later than this: its clock has started again."""
        for name in list(self._edges) if child is None else [child]:
            if name in self._edges and max(self._edges[name].timestamps[-1:], default=-math.inf) > after:
                del self._edges[name]

    @property
    def names(self) -> list[str]:
        return sorted({*self._edges, *(edge.parent for edge in self._edges.values())})

    @property
    def world(self) -> str:
        return self._world or self._lineage(self.vehicle)[-1]

    def mount(self, name: str, timestamp: float) -> np.ndarray | None:
        """From those axes to the vehicle's, if they are connected."""
        return self._along(self._path(name, self.vehicle), timestamp)

    def pose(self, timestamp: float) -> np.ndarray | None:
        """From the vehicle's axes to the world's, if its motion is known at that time."""
        path = self._path(self.vehicle, self.world)
        if (odometry := _odometry(path)) is None:
            stands_still = self._world is not None or self.world in WORLD_NAMES
            return self._along(path, timestamp) if stands_still else None
        return self._along(path, timestamp) if odometry.knows(timestamp, self._reach) else None

    def newest_pose(self) -> float | None:
        """Its timestamp. Infinity if the vehicle stands still."""
        if odometry := _odometry(self._path(self.vehicle, self.world)):
            return odometry.timestamps[-1]
        return None if self.pose(0.0) is None else math.inf

    def _lineage(self, name: str) -> list[str]:
        names = [name]
        while edge := self._edges.get(names[-1]):
            names.append(edge.parent)
        return names

    def _path(self, source: str, target: str) -> list[tuple[_Edge, bool]] | None:
        """Each edge on the way, and whether it is taken upwards."""
        up, down = self._lineage(source), self._lineage(target)
        if up[-1] != down[-1]:
            return None
        climbed = [(self._edges[name], True) for name in up if name not in down]
        return climbed + [(self._edges[name], False) for name in reversed(down) if name not in up]

    def _along(self, path: list[tuple[_Edge, bool]] | None, timestamp: float) -> np.ndarray | None:
        if path is None:
            return None
        matrix = np.eye(4)
        for edge, upwards in path:
            step = edge.at(timestamp, self._reach)
            matrix = (step if upwards else inverse(step)) @ matrix
        return matrix


def _odometry(path: list[tuple[_Edge, bool]] | None) -> _Edge | None:
    """The edge that carries the vehicle's motion. A localiser's corrections above it may come seldom, and hold."""
    timed = [edge for edge, _ in path or () if edge.timestamps]
    return next((edge for edge in timed if edge.moves), timed[0] if timed else None)
