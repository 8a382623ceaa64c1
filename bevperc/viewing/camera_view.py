"""One camera's picture with the boxes on it."""

import numpy as np
from PIL import Image

from bevperc.frame import Camera
from bevperc.sensors.values import on_host
from bevperc.viewing.content import BACKGROUND, ShownBoxes
from bevperc.viewing.text import LINE_HEIGHT, caption
from bevperc.viewing.wireframes import CAGE, draw_wireframes

LOWEST_CAPTIONED = 20  # Pixels. Captions on boxes lower than this would bury them.


def camera_view(name: str, camera: Camera | None, shown: ShownBoxes | None, size: tuple[int, int]) -> Image.Image:
    """The whole picture, undistorted, in the middle of a tile of `size`."""
    if camera is None:
        tile = Image.new("RGB", size, BACKGROUND)
        caption(tile, 0, 0, f"{name} (masked)")
        return tile

    source = Image.fromarray(on_host(camera.image))
    scale = min(size[0] / source.width, size[1] / source.height)
    fitted = max(round(source.width * scale), 1), max(round(source.height * scale), 1)
    image = source.resize(fitted, Image.Resampling.BILINEAR, reducing_gap=1.0)
    if shown:
        shrink = np.diag([image.width / source.width, image.height / source.height, 1])
        reference_to_camera = np.linalg.inv(on_host(camera.extrinsics).astype(np.float64))
        _draw_boxes(image, shown, shrink @ on_host(camera.intrinsics) @ reference_to_camera[:3])
    tile = Image.new("RGB", size, BACKGROUND)
    tile.paste(image, ((tile.width - image.width) // 2, (tile.height - image.height) // 2))
    caption(tile, 0, 0, name)
    return tile


def _draw_boxes(image: Image.Image, shown: ShownBoxes, projection: np.ndarray) -> None:
    drawn = draw_wireframes(image, shown.boxes.place(CAGE), projection, shown.colors)
    if shown.boxes.track_ids is None:  # Then the colour tells the class.
        return
    for index, pixels in drawn.items():
        if np.ptp(pixels[:, 1]) >= LOWEST_CAPTIONED:
            left, top = pixels.min(0)
            caption(image, left, top - LINE_HEIGHT, shown.captions[index], shown.colors[index])
