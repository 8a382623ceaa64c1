"""What a perfect model would say about a scene."""

import numpy as np
from PIL import Image, ImageDraw

from bevperc.demo.world import CLASSES, Body, Scene
from bevperc.result import Boxes, Map

EXTENT = 24.0  # The demo models look this far along x and y, either way.
MAP_CELL = 0.4
MAP_SIDE = round(2 * EXTENT / MAP_CELL)
# Each class's layers of the road, and how much of a cell they must cover. A line is narrower than a cell.
MAP_CLASSES = {"drivable_area": (("asphalt",), 0.5), "markings": (("lines", "crossings"), 0.35)}
OVERSAMPLING = 6


def true_boxes(seen: list[Body]) -> Boxes:
    bodies = [body for body in seen if body.kind in CLASSES and np.abs(body.foot[:2]).max() < EXTENT]

    def rows(values: list[np.ndarray], columns: int) -> np.ndarray:
        return np.array(values, np.float32).reshape(-1, columns)

    return Boxes(
        centers=rows([body.foot + body.shape.size * (0, 0, 0.5) for body in bodies], 3),
        sizes=rows([body.shape.size for body in bodies], 3),
        yaws=np.array([body.yaw for body in bodies], np.float32),
        velocities=rows([body.velocity for body in bodies], 2),
        scores=np.ones(len(bodies), np.float32),
        labels=np.array([CLASSES.index(body.kind) for body in bodies], np.int64),
        track_ids=np.array([body.track_id for body in bodies], np.int64),
    )


def true_map(scene: Scene) -> Map:
    masks = [
        _coverage(np.concatenate([scene.ground[layer] for layer in layers])) >= least
        for layers, least in MAP_CLASSES.values()
    ]
    return Map(np.array(masks, np.float32), tuple(MAP_CLASSES), (-EXTENT, -EXTENT), MAP_CELL)


def _coverage(quads: np.ndarray) -> np.ndarray:
    """`[x, y]`: the share of each cell that lies under the quads."""
    image = Image.new("L", (MAP_SIDE * OVERSAMPLING,) * 2)
    canvas = ImageDraw.Draw(image)
    for outline in (quads[..., [1, 0]] + EXTENT) / MAP_CELL * OVERSAMPLING:
        canvas.polygon(outline.ravel().tolist(), 255)
    return np.asarray(image.reduce(OVERSAMPLING)) / 255
