"""Four level cameras on the roof. They paint flat-shaded polygons from the furthest to the nearest."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw

from bevperc.demo.shapes import normals
from bevperc.demo.world import SENSOR_HEIGHT, Body, Scene, about_z
from bevperc.frame import Camera

HEADINGS = {"front": 0, "left": 90, "back": 180, "right": 270}
HEIGHT, WIDTH = 288, 640
HORIZON = 128  # Above the middle row, since the road matters more than the sky.
FOCAL_LENGTH = WIDTH / 2 / np.tan(np.radians(100) / 2)
INTRINSICS = np.array([[FOCAL_LENGTH, 0, WIDTH / 2], [0, FOCAL_LENGTH, HORIZON], [0, 0, 1]])
LOOKING_ALONG_Y = np.array([[1, 0, 0, 0], [0, 0, 1, 0.1], [0, -1, 0, 0]])
OVERSAMPLING = 2  # Pillow draws no smooth edges.
NEAREST = 0.5

SKY, HAZE, GRASS, HILLS = (104, 164, 228), (212, 226, 236), (122, 166, 92), (158, 186, 184)
SHADOW = (58, 60, 68)
GROUND = {"pavement": (186, 180, 170), "asphalt": (84, 87, 95), "lines": (244, 244, 236), "stripes": (244, 244, 236)}
HAZE_DISTANCE = 150.0
HILL_DISTANCE = 2000.0

Polygons = tuple[np.ndarray, np.ndarray]  # `[n, 4, 3]` corners and `[n, 3]` colours, in drawing order.


def photograph(scene: Scene) -> dict[str, Camera]:
    quads, colors = (np.concatenate(parts) for parts in zip(_ground(scene), _bodies(scene), strict=True))
    colors = _hazy(colors * scene.brightness, np.linalg.norm(quads.mean(1), axis=1))
    hills = _hills(scene)
    quads, colors = np.concatenate([hills, quads]), np.concatenate([np.tile(HILLS, (len(hills), 1)), colors])
    cameras = {}
    for name, heading in HEADINGS.items():
        extrinsics = np.vstack([about_z(np.radians(heading)) @ LOOKING_ALONG_Y, (0, 0, 0, 1)])
        image = _draw((quads - extrinsics[:3, 3]) @ extrinsics[:3, :3], colors)
        cameras[name] = Camera(image, INTRINSICS.copy(), extrinsics)
    return cameras


def _hills(scene: Scene) -> np.ndarray:
    bearings = np.linspace(0, 2 * np.pi, 91)
    heights = 70 + 40 * np.sin(3 * bearings) + 25 * np.sin(7 * bearings + 1) + 10 * np.sin(16 * bearings)
    ridge = np.column_stack([HILL_DISTANCE * np.cos(bearings), HILL_DISTANCE * np.sin(bearings), heights])
    foot = ridge * (1, 1, 0)
    return np.stack([foot[:-1], foot[1:], ridge[1:], ridge[:-1]], axis=1) @ scene.pose[:3, :3]


def _ground(scene: Scene) -> Polygons:
    layers = [(scene.ground[name], color) for name, color in GROUND.items()]
    vehicles = [body for body in scene.bodies if body.kind in ("car", "truck")]
    shadows = [body.place(body.shape.blocks[1, :4] * (1.03, 1.1, 0)) for body in vehicles]
    layers.append((np.array(shadows), SHADOW))
    colors = [np.tile(color, (len(quads), 1)) for quads, color in layers]
    return np.concatenate([quads for quads, _ in layers]), np.concatenate(colors)


def _bodies(scene: Scene) -> Polygons:
    """The faces that are turned towards the cameras, lit by the sun."""
    _, *parts = zip(*sorted(map(_ordered_faces, scene.bodies), key=lambda faces: -faces[0]), strict=True)
    quads, colors = map(np.concatenate, parts)
    outward = normals(quads)
    facing = (outward * quads[:, 0]).sum(1) < 0
    light = 0.84 + 0.2 * outward @ scene.sun
    return quads[facing], (colors * light[:, None])[facing]


def _ordered_faces(body: Body) -> tuple[float, np.ndarray, np.ndarray]:
    """The body's distance, and its polygons: lower blocks first, and of those on one level the further first."""
    shape, eye = body.shape, -body.foot @ body.rotation
    lowest, highest = shape.blocks.min(1), shape.blocks.max(1)
    distances = np.hypot(*(eye.clip(lowest, highest) - eye)[:, :2].T)
    order = np.lexsort((-distances[shape.owners], lowest[shape.owners, 2]))
    return distances.min(), body.place(shape.quads[order]), shape.colors[order]


def _hazy(colors: np.ndarray, distances: np.ndarray) -> np.ndarray:
    clarity = 1 / (1 + (distances[:, None] / HAZE_DISTANCE) ** 2)
    return (clarity * colors + (1 - clarity) * HAZE).clip(0, 255).astype(np.uint8)


@cache
def _backdrop() -> Image.Image:
    below_horizon = (np.arange(HEIGHT * OVERSAMPLING) + 0.5) / OVERSAMPLING - HORIZON
    sky = HAZE + np.subtract(SKY, HAZE) * (np.abs(below_horizon[:, None]) / HORIZON) ** 0.7
    grass = _hazy(np.array(GRASS), (SENSOR_HEIGHT * FOCAL_LENGTH / below_horizon).clip(max=HAZE_DISTANCE))
    rows = np.where(below_horizon[:, None] < 0, sky, grass).astype(np.uint8)
    return Image.fromarray(np.repeat(rows[:, None], WIDTH * OVERSAMPLING, axis=1))


def _draw(quads: np.ndarray, colors: np.ndarray) -> np.ndarray:
    """`quads` are in the camera's axes."""
    projected = quads @ INTRINSICS.T
    u, v, depth = projected.transpose(2, 1, 0)
    outside = np.array([depth < NEAREST, u < 0, u > WIDTH * depth, v < 0, v > HEIGHT * depth])
    shown = ~outside.all(1).any(0)
    image = _backdrop().copy()
    canvas = ImageDraw.Draw(image)
    for corners, color in zip(projected[shown].tolist(), colors[shown].tolist(), strict=True):
        canvas.polygon([(OVERSAMPLING * u / z, OVERSAMPLING * v / z) for u, v, z in _in_front(corners)], tuple(color))
    return np.array(image.reduce(OVERSAMPLING))


def _in_front(corners: list[list[float]]) -> list[list[float]]:
    """A polygon, cut off where it comes too near to be projected."""
    kept = []
    for start, end in zip(corners[-1:] + corners, corners, strict=False):
        if (start[2] < NEAREST) != (end[2] < NEAREST):
            share = (NEAREST - start[2]) / (end[2] - start[2])
            kept.append([a + share * (b - a) for a, b in zip(start, end, strict=True)])
        if end[2] >= NEAREST:
            kept.append(end)
    return kept
