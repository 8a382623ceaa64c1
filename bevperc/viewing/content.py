"""What is shown of a frame and its result, and in which colours. Pictures and recordings agree on it."""

import colorsys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bevperc.frame import Frame
from bevperc.result import Boxes, Map, Result
from bevperc.sensors.values import on_host

Color = tuple[int, int, int]
AddFrame = Callable[[str, Frame, Result], None]  # Takes a name for the frame, the frame and its result.

THRESHOLD = 0.3
BACKGROUND = (18, 20, 26)
POINT_COLOR = (176, 216, 240)
# Duller than the boxes. The first is dark, as it tends to be the road, on which the others lie.
MAP_COLORS = [(58, 66, 84), (214, 208, 184), (72, 112, 88), (176, 92, 88), (108, 88, 140), (190, 160, 84)]
HUE_STEP = (5**0.5 - 1) / 2  # The golden ratio keeps any run of numbers far apart in hue.
FIRST_HUE = 0.13


class ShownBoxes(NamedTuple):
    boxes: Boxes
    colors: list[Color]
    captions: list[str]


def box_color(number: int) -> Color:
    """That of a class's index or a track's id."""
    red, green, blue = colorsys.hsv_to_rgb((FIRST_HUE + number * HUE_STEP) % 1, 0.75, 255)
    return round(red), round(green), round(blue)


def map_color(index: int) -> Color:
    return MAP_COLORS[index % len(MAP_COLORS)]


def shown_boxes(boxes: Boxes | None, classes: Sequence[str], threshold: float) -> ShownBoxes | None:
    """A tracker's confirmed boxes, or else those that score at least `threshold`."""
    if boxes is None:
        return None
    sure = boxes.scores >= threshold if boxes.confirmed is None else boxes.confirmed
    boxes = boxes[sure & np.isfinite(np.column_stack([boxes.centers, boxes.sizes, boxes.yaws])).all(1)]
    numbers = (boxes.labels if boxes.track_ids is None else boxes.track_ids).tolist()
    captions = [classes[label] for label in boxes.labels]
    if boxes.track_ids is not None:
        captions = [f"{name} {number}" for name, number in zip(captions, numbers, strict=True)]
    return ShownBoxes(boxes, list(map(box_color, numbers)), captions)


def finite_points(frame: Frame) -> np.ndarray:
    """`[n, 3]`, and empty if the frame has no cloud."""
    if frame.points is None:
        return np.empty((0, 3))
    points = on_host(frame.points)[:, :3]
    x, y, z = np.isfinite(points).T
    return points[x & y & z]


def map_pixels(grid: Map) -> np.ndarray:
    """uint8 `[x, y, 3]`: each class painted over the earlier ones, as opaque as it is probable."""
    pixels = np.array(BACKGROUND, np.float32)[:, None, None]
    for index, probabilities in enumerate(np.nan_to_num(grid.probabilities).clip(0, 1)):
        pixels = pixels + probabilities * (np.array(map_color(index), np.float32)[:, None, None] - pixels)
    return np.ascontiguousarray(pixels.round().astype(np.uint8).transpose(1, 2, 0))
