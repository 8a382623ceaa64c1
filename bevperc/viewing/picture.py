"""One frame and its result as one picture."""

import math
from collections.abc import Sequence

from PIL import Image

from bevperc.errors import ConfigError
from bevperc.frame import Frame
from bevperc.result import Result
from bevperc.viewing.camera_view import camera_view
from bevperc.viewing.content import (
    BACKGROUND,
    POINT_COLOR,
    THRESHOLD,
    Color,
    box_color,
    finite_points,
    map_color,
    shown_boxes,
)
from bevperc.viewing.layout import Layout
from bevperc.viewing.text import legend
from bevperc.viewing.top_view import SIDE, top_view

EXTENT = 50.0  # Metres. nuScenes scores nothing that is further away.


def draw(
    frame: Frame,
    result: Result,
    classes: Sequence[str],
    *,
    extent: float = EXTENT,
    threshold: float = THRESHOLD,
    layout: Layout | None = None,
) -> Image.Image:
    """The boxes on every camera, beside a top view that reaches `extent` metres and has the first camera looking up.

    A box has a cross on its front. A tracker's confirmed boxes are shown, or else those that score `threshold`.
    An earlier frame's `layout` keeps the picture's size and orientation, whichever cameras are masked now.
    """
    if not 0 < extent < math.inf:
        raise ConfigError(f"The top view's extent is {extent}; expected a positive number of metres.")
    layout = layout or Layout.of(frame)
    shown = shown_boxes(result.boxes, classes, threshold)
    key = legend(_legend_entries(frame, result, classes), layout.width + SIDE)

    picture = Image.new("RGB", (key.width, SIDE + key.height), BACKGROUND)
    for name, corner in layout.corners.items():
        picture.paste(camera_view(name, frame.cameras.get(name), shown, layout.tile), corner)
    picture.paste(top_view(finite_points(frame), result.map, shown, extent, layout.up), (layout.width, 0))
    picture.paste(key, (0, SIDE))
    return picture


def _legend_entries(frame: Frame, result: Result, classes: Sequence[str]) -> list[tuple[str, Color | None]]:
    entries: list[tuple[str, Color | None]] = []
    if result.boxes is not None and result.boxes.track_ids is not None:
        entries.append(("Each track has its own colour", None))
    elif result.boxes is not None:
        entries += [(name, box_color(index)) for index, name in enumerate(classes)]
    if result.map is not None:
        entries += [(name, map_color(index)) for index, name in enumerate(result.map.classes)]
    if frame.points is not None:
        entries.append(("points", POINT_COLOR))
    return entries
