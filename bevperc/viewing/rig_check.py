"""A frame's points and labels on its own images, to check a rig by eye."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from bevperc.config import ModelConfig
from bevperc.frame import Camera, Frame
from bevperc.result import Boxes, Result
from bevperc.sensors.geometry import inverse
from bevperc.sensors.pixels import as_pinhole
from bevperc.viewing.content import BACKGROUND, finite_points, shown_boxes
from bevperc.viewing.picture import draw
from bevperc.viewing.text import caption, legend
from bevperc.viewing.wireframes import CAGE, NEAREST, draw_wireframes

TILE_WIDTH = 800
CROP_COLOR, HORIZON_COLOR = (255, 255, 255), (255, 80, 220)
DEPTHS = (3, 8, 20, 50)  # Metres, each with its colour below.
DEPTH_COLORS = ((255, 60, 40), (255, 220, 0), (40, 220, 90), (50, 120, 255))
HORIZON_RADIUS, HORIZON_STEPS = 1e5, 72


def draw_rig_check(frame: Frame, config: ModelConfig, labels: Boxes | None, classes: Sequence[str]) -> Image.Image:
    """Each rectified image with the points, the model's crop, the horizon and any labels, above a top view."""
    frame = as_pinhole(frame)
    overview = draw(frame, Result(labels), classes, extent=config.extent)
    if not frame.cameras:
        return overview
    tiles = [_tile(name, frame, config, labels, classes) for name in frame.cameras]
    columns, height = math.ceil(math.sqrt(len(tiles))), max(tile.height for tile in tiles)
    entries = [(f"{metres} m", color) for metres, color in zip(DEPTHS, DEPTH_COLORS, strict=True)]
    key = legend([*entries, ("what the model sees", CROP_COLOR), ("horizon", HORIZON_COLOR)], columns * TILE_WIDTH)
    bottom = math.ceil(len(tiles) / columns) * height
    picture = Image.new("RGB", (max(key.width, overview.width), bottom + key.height + overview.height), BACKGROUND)
    for index, tile in enumerate(tiles):
        picture.paste(tile, (index % columns * TILE_WIDTH, index // columns * height))
    picture.paste(key, (0, bottom))
    picture.paste(overview, (0, bottom + key.height))
    return picture


def _tile(name: str, frame: Frame, config: ModelConfig, labels: Boxes | None, classes: Sequence[str]) -> Image.Image:
    camera, view = frame.cameras[name], config.views[name]
    height, width = camera.image.shape[:2] if camera else view.source_size
    zoom = TILE_WIDTH / width
    tile = Image.new("RGB", (TILE_WIDTH, round(height * zoom)), BACKGROUND)
    if camera:
        projection = np.diag([zoom, zoom, 1]) @ camera.intrinsics @ inverse(camera.extrinsics)[:3]
        tile = _with_points(camera, tile.size, finite_points(frame), projection)
        bearings = np.linspace(0, 2 * np.pi, HORIZON_STEPS + 1)
        ring = HORIZON_RADIUS * np.column_stack([np.cos(bearings), np.sin(bearings), 0 * bearings])
        draw_wireframes(tile, np.stack([ring[:-1], ring[1:]], axis=1)[None], projection, [HORIZON_COLOR], width=1)
        if shown := shown_boxes(labels, classes, 0):
            draw_wireframes(tile, shown.boxes.place(CAGE), projection, shown.colors)
    assert config.images
    (top, left), (rows, columns) = view.crop, config.images.input_size
    crop = np.array([left, top, left + columns, top + rows]) * zoom / view.scale
    ImageDraw.Draw(tile).rectangle(crop.clip(0, np.tile(tile.size, 2) - 1).tolist(), outline=CROP_COLOR, width=2)
    caption(tile, 0, 0, name if camera else f"{name} (masked)")
    return tile


def _with_points(camera: Camera, size: tuple[int, int], points: np.ndarray, projection: np.ndarray) -> Image.Image:
    """Two pixels wide, the nearer over the further."""
    pixels = np.array(Image.fromarray(camera.image).resize(size, Image.Resampling.BILINEAR))
    projected = points @ projection[:, :3].T + projection[:, 3]
    projected = projected[projected[:, 2] > NEAREST]
    u, v, depth = projected[np.argsort(-projected[:, 2])].T
    columns, rows = u / depth - 0.5, v / depth - 0.5
    inside = (columns >= 0) & (columns < size[0] - 1) & (rows >= 0) & (rows < size[1] - 1)
    colors = np.column_stack([np.interp(depth[inside], DEPTHS, channel) for channel in zip(*DEPTH_COLORS, strict=True)])
    for down, across in np.ndindex(2, 2):
        pixels[rows[inside].astype(int) + down, columns[inside].astype(int) + across] = colors
    return Image.fromarray(pixels)
