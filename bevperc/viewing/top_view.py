"""The map, the points and the boxes from above, centred on the origin of the reference axes."""

import math

import numpy as np
from PIL import Image, ImageDraw

from bevperc.result import Map
from bevperc.viewing.content import BACKGROUND, POINT_COLOR, ShownBoxes, map_pixels
from bevperc.viewing.text import TEXT_COLOR, caption
from bevperc.viewing.wireframes import OUTLINE, draw_wireframes

SIDE = 576
LOOK_AHEAD = 0.5  # Seconds of travel that a box's velocity line shows.
POINT_OPACITY = 0.45  # Points pile up on upright things, which so stand out from the ground.
ORIGIN_MARKER = np.array([(0, -8), (5, 6), (0, 3), (-5, 6)])


def top_view(points: np.ndarray, grid: Map | None, shown: ShownBoxes | None, extent: float, up: float) -> Image.Image:
    """It reaches `extent` metres to each side. `up` is the yaw that points up the picture."""
    scale = SIDE / 2 / extent
    sin, cos = scale * math.sin(up), scale * math.cos(up)
    projection = np.array([[sin, -cos, 0, SIDE / 2], [-cos, -sin, 0, SIDE / 2], [0, 0, 0, 1]])

    image = Image.new("RGB", (SIDE, SIDE), BACKGROUND) if grid is None else _map_image(grid, projection)
    image.paste(POINT_COLOR, mask=_point_mask(points, projection))
    ImageDraw.Draw(image).polygon((ORIGIN_MARKER + SIDE / 2).ravel().tolist(), TEXT_COLOR)
    if shown:
        boxes = shown.boxes
        if boxes.velocities is not None:
            travel = np.pad(np.where(np.isfinite(boxes.velocities), boxes.velocities, 0), ((0, 0), (0, 1)))
            paths = np.stack([boxes.centers, boxes.centers + LOOK_AHEAD * travel], axis=1)
            draw_wireframes(image, paths[:, None], projection, shown.colors, width=1)
        draw_wireframes(image, boxes.place(OUTLINE), projection, shown.colors)
    caption(image, 0, 0, f"{2 * extent:g} m across")
    return image


def _map_image(grid: Map, projection: np.ndarray) -> Image.Image:
    # Pillow's first coordinate is the column, which in an `[x, y]` array is y.
    cells_to_metres = np.array([[0, grid.cell, grid.corner[0]], [grid.cell, 0, grid.corner[1]], [0, 0, 1]])
    pixels_to_cells = np.linalg.inv(projection[:, [0, 1, 3]] @ cells_to_metres)[:2].ravel().tolist()
    return Image.fromarray(map_pixels(grid)).transform(
        (SIDE, SIDE), Image.Transform.AFFINE, pixels_to_cells, Image.Resampling.BILINEAR, fillcolor=BACKGROUND
    )


def _point_mask(points: np.ndarray, projection: np.ndarray) -> Image.Image:
    columns, rows = projection[:2, :3] @ points.T + projection[:2, 3:]
    inside = (columns >= 0) & (columns < SIDE) & (rows >= 0) & (rows < SIDE)
    counts = np.bincount(rows[inside].astype(int) * SIDE + columns[inside].astype(int), minlength=SIDE**2)
    opacities = 255 * (1 - (1 - POINT_OPACITY) ** np.arange(counts.max() + 1))
    return Image.fromarray(opacities.astype(np.uint8)[counts].reshape(SIDE, SIDE))
