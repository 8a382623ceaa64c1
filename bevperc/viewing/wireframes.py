"""Boxes as line segments, and how any view draws those."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from bevperc.viewing.content import Color

LINE_WIDTH = 2
NEAREST = 0.05  # Metres in front of a camera at which lines are cut off.

# Segments in a box's own axes (x forward, y left, z up), in units of its size.
_FOOTPRINT = [(0.5, 0.5), (-0.5, 0.5), (-0.5, -0.5), (0.5, -0.5)]
_SIDES = list(zip(_FOOTPRINT, _FOOTPRINT[1:] + _FOOTPRINT[:1], strict=True))
_RINGS = [[(*start, z), (*end, z)] for z in (-0.5, 0.5) for start, end in _SIDES]
_POSTS = [[(*corner, -0.5), (*corner, 0.5)] for corner in _FOOTPRINT]
_CROSS_ON_FRONT = [[(0.5, -y, -0.5), (0.5, y, 0.5)] for y in (-0.5, 0.5)]
_ARROWHEAD = [[(0.2, y, -0.5), (0.5, 0, -0.5)] for y in (-0.5, 0.5)]
CAGE = np.array(_RINGS + _POSTS + _CROSS_ON_FRONT)
OUTLINE = np.array(_RINGS[:4] + _ARROWHEAD)


def draw_wireframes(
    image: Image.Image, segments: np.ndarray, projection: np.ndarray, colors: Sequence[Color], width: int = LINE_WIDTH
) -> dict[int, np.ndarray]:
    """Draws the first on top, through a 3x4 `projection`. Returns the `[n, 2]` line ends of each one in view."""
    ends, in_view = _clip(segments @ projection[:, :3].T + projection[:, 3], *image.size)
    canvas, drawn = ImageDraw.Draw(image), {}
    for index in np.flatnonzero(in_view.any(1))[::-1].tolist():
        visible = ends[index, in_view[index]]
        pixels = visible[..., :2] / visible[..., 2:]
        for line in pixels.reshape(-1, 4).tolist():
            canvas.line(line, colors[index], width)
        drawn[index] = pixels.reshape(-1, 2)
    return drawn


def _clip(segments: np.ndarray, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
    """Cuts homogeneous `[..., 2, 3]` segments down to the view, and tells of which anything is left.

    This comes before the division by depth, which would fold what is behind the camera into the picture.
    """
    u, v, depth = np.moveaxis(segments, -1, 0)
    start, end = np.moveaxis(np.array([depth - NEAREST, u, width * depth - u, v, height * depth - v]), -1, 0)
    crossings = np.divide(start, start - end, out=np.zeros_like(start), where=(start < 0) != (end < 0))
    enters, leaves = np.where(start < 0, crossings, 0).max(0), np.where(end < 0, crossings, 1).min(0)
    shares = np.stack([enters, leaves], axis=-1)[..., None]
    return (1 - shares) * segments[..., :1, :] + shares * segments[..., 1:, :], enters < leaves
