"""The traffic and scenery along a road, and where everything is at a given time."""

import math
from dataclasses import dataclass

import numpy as np

from bevperc.demo import shapes
from bevperc.demo.road import PAVEMENT_WIDTH, PERIOD, Road, laps_behind
from bevperc.demo.shapes import Shape

CLASSES = ("car", "truck", "pedestrian")
SENSOR_HEIGHT = 2.4  # Of the reference axes (x right, y forward, z up) above the road.
EGO_CLEARANCE = 7.0  # Metres of its lane that stay empty, ahead and behind.
INSTANT = 1e-3  # Seconds over which a velocity is measured.

BRIGHT = [
    (206, 58, 52),
    (52, 110, 198),
    (240, 190, 60),
    (236, 236, 238),
    (44, 156, 150),
    (232, 126, 48),
    (146, 92, 176),
]
LEAVES = [(70, 132, 66), (96, 152, 62), (54, 114, 76), (140, 160, 60)]
PLASTER = [(238, 224, 196), (226, 196, 170), (204, 216, 224), (240, 236, 228)]
KINDS = {
    "car": (shapes.CAR, BRIGHT),
    "truck": (shapes.TRUCK, BRIGHT),
    "pedestrian": (shapes.PEDESTRIAN, BRIGHT),
    "tree": (shapes.TREE, LEAVES),
    "house": (shapes.HOUSE, PLASTER),
}
TRAFFIC = ("car", "car", "car", "truck")


@dataclass(frozen=True)
class Body:
    """A thing at one moment, in the reference axes."""

    kind: str
    shape: Shape
    foot: np.ndarray
    """The point on the ground under its centre."""
    yaw: float
    velocity: np.ndarray
    track_id: int

    @property
    def rotation(self) -> np.ndarray:
        return about_z(self.yaw)

    def place(self, points: np.ndarray) -> np.ndarray:
        """From the shape's axes to the reference axes."""
        return points @ self.rotation.T + self.foot


@dataclass(frozen=True)
class Scene:
    """One moment, in the reference axes."""

    pose: np.ndarray
    bodies: list[Body]
    ground: dict[str, np.ndarray]
    """Each layer of the road as `[quads, 4, 3]`."""
    sun: np.ndarray
    """A unit vector towards it."""
    brightness: float


@dataclass(frozen=True)
class Course:
    """A steady speed along the road, with a gentle sway from side to side."""

    start: float
    across: float
    speed: float
    sway: float = 0.0
    phase: float = 0.0

    def at(self, seconds: float) -> tuple[float, float]:
        along = self.start + self.speed * seconds
        return along, self.across + self.sway * math.sin(self.phase + self.speed * seconds / 8)


@dataclass(frozen=True)
class Thing:
    kind: str
    shape: Shape
    course: Course
    turn: float
    """Its heading relative to the road's, while it stands still."""


class World:
    """Things in one row share a speed, so none ever collide."""

    def __init__(self, random: np.random.Generator) -> None:
        self._random = random
        self.road = road = Road(random)
        self.sun = about_z(random.uniform(0, 2 * np.pi)) @ (0.6, 0, 0.8)
        self.brightness = random.uniform(0.92, 1.08)
        own_lane = random.choice(road.lanes[road.lanes > 0])
        self.ego = Course(0, own_lane, random.uniform(4, 8), random.uniform(0.5, 1.1), random.uniform(0, 2 * np.pi))

        self.things: list[Thing] = []
        for lane in road.lanes:
            speed = self.ego.speed if lane == own_lane else np.sign(lane) * random.uniform(3, 10)
            self._add_row(TRAFFIC, lane, speed, gaps=(3, 32))
        for side, kerb, shoulder in zip((-1, 1), road.kerbs, road.shoulders, strict=True):
            if shoulder > 2.4:
                self._add_row(("car",), kerb - side * 1.1, 0, gaps=(2, 40))
            for share, direction in ((0.27, side), (0.73, -side)):
                across = kerb + side * share * PAVEMENT_WIDTH
                self._add_row(("pedestrian",), across, direction * random.uniform(0.9, 1.7), gaps=(3, 70))
            verge = kerb + side * PAVEMENT_WIDTH
            self._add_row(("tree",), verge + side * random.uniform(1.5, 5), 0, gaps=(5, 28))
            self._add_row(("house",), verge + side * random.uniform(12, 18), 0, gaps=(8, 45))

    def at(self, seconds: float) -> Scene:
        (origin,), (motion,) = self._follow([self.ego], seconds, np.zeros(1))
        heading = math.atan2(motion[1], motion[0]) - np.pi / 2
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = about_z(heading), (*origin, SENSOR_HEIGHT)
        axes = pose[:2, :2]

        def on_ground(places: np.ndarray) -> np.ndarray:
            return np.insert((places - origin) @ axes, 2, -SENSOR_HEIGHT, axis=-1)

        here, _ = self.ego.at(seconds)
        courses = [thing.course for thing in self.things]
        along = np.array([course.at(seconds)[0] for course in courses])
        laps = laps_behind(along, here)
        places, velocities = self._follow(courses, seconds, laps)
        road_yaws = np.pi / 2 + self.road.curvature * (along + laps * PERIOD) - heading
        bodies = []
        for index, (thing, foot, velocity) in enumerate(
            zip(self.things, on_ground(places), velocities @ axes, strict=True)
        ):
            yaw = math.atan2(velocity[1], velocity[0]) if thing.course.speed else road_yaws[index] + thing.turn
            # Each repeat of a thing is another thing. Laps count 0, -1, 1, -2, ..., so that ids are not negative.
            repeat = int(abs(2 * laps[index] + 0.5))
            track_id = repeat * len(self.things) + index
            bodies.append(Body(thing.kind, thing.shape, foot, math.remainder(yaw, math.tau), velocity, track_id))
        ground = {layer: on_ground(self.road.outlines(layer, here)) for layer in self.road.layers}
        return Scene(pose, bodies, ground, self.sun @ pose[:3, :3], self.brightness)

    def _follow(self, courses: list[Course], seconds: float, laps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Positions and velocities in the world's axes."""
        along, across = np.array([[course.at(t) for t in (seconds, seconds + INSTANT)] for course in courses]).T
        now, soon = self.road.position(along + laps * PERIOD, across)
        return now, (soon - now) / INSTANT

    def _add_row(self, kinds: tuple[str, ...], across: float, speed: float, gaps: tuple[float, float]) -> None:
        """One period's worth of things, which in the ego vehicle's lane leave room for it."""
        random = self._random
        first, room = (EGO_CLEARANCE, EGO_CLEARANCE) if across == self.ego.across else (random.uniform(0, PERIOD), 1)
        along, end = first + random.uniform(0, gaps[1] / 2), first + PERIOD - 2 * room
        while True:
            kind = kinds[random.integers(len(kinds))]
            template, paints = KINDS[kind]
            shape = template.variant(random.uniform(0.93, 1.07, 3), np.array(paints[random.integers(len(paints))]))
            length = shape.size[0]
            if along + length > end:
                return
            sway = 0.25 if speed and kind != "pedestrian" else 0
            course = Course(along + length / 2, across, speed, sway, random.uniform(0, 2 * np.pi))
            turn = random.uniform(0, np.pi) if kind == "tree" else np.pi * (across < 0)
            self.things.append(Thing(kind, shape, course, turn))
            along += length + random.uniform(*gaps)


def about_z(angle: float) -> np.ndarray:
    cos, sin = math.cos(angle), math.sin(angle)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
