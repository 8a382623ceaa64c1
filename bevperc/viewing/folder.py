"""A scene as a folder of pictures and an animation."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from bevperc.files import replacing
from bevperc.frame import Frame
from bevperc.result import Result
from bevperc.viewing.content import BACKGROUND, THRESHOLD, AddFrame
from bevperc.viewing.layout import Layout
from bevperc.viewing.picture import EXTENT, draw

ANIMATION = "animation.webp"
# Pillow holds all of an animation's frames at once. These keep them to about 200 MB.
MAX_ANIMATED, LARGEST_ANIMATION = 100, (1280, 480)
SHORTEST_STEP, LONGEST_STEP = 0.04, 0.5  # Seconds for which an animation shows a frame.
LONGEST_NAME = 48  # Characters, which in any script fit a file name's 255 bytes.


@contextmanager
def writing_pictures(
    folder: str | Path, classes: Sequence[str], *, extent: float = EXTENT, threshold: float = THRESHOLD
) -> Iterator[AddFrame]:
    """Yields a function that draws a scene's next frame, as `<count>-<name>.jpg`.

    If the block succeeds, `animation.webp` follows. Of a long scene, it has only every so many frames.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    files: list[Path] = []
    timestamps: list[float] = []
    layout: Layout | None = None

    def add(name: str, frame: Frame, result: Result) -> None:
        nonlocal layout
        if layout is None or not frame.cameras.keys() <= layout.corners.keys():
            layout = Layout.of(frame)
        picture = draw(frame, result, classes, extent=extent, threshold=threshold, layout=layout)
        safe_name = re.sub(r"[^\w.-]", "_", name)[:LONGEST_NAME]
        file = folder / f"{len(files):05}-{safe_name}.jpg"
        with replacing(file) as scratch:
            picture.save(scratch, "JPEG", quality=88, subsampling=0)  # Subsampling would bleach thin lines.
        files.append(file)
        timestamps.append(frame.timestamp)

    yield add
    if files:
        stride = math.ceil(len(files) / MAX_ANIMATED)
        _animate(files[::stride], timestamps[::stride], folder / ANIMATION)


def _animate(files: Sequence[Path], timestamps: Sequence[float], out: Path) -> None:
    with Image.open(files[0]) as first:
        first.thumbnail(LARGEST_ANIMATION)
        size = first.size
    pictures = []
    for file in files:
        with Image.open(file) as picture:
            pictures.append(ImageOps.pad(picture, size, color=BACKGROUND))
    step = np.median(np.diff(timestamps)) if len(files) > 1 else LONGEST_STEP
    milliseconds = round(1000 * min(max(SHORTEST_STEP, step), LONGEST_STEP))
    with replacing(out) as scratch:
        pictures[0].save(scratch, "WEBP", save_all=True, append_images=pictures[1:], duration=milliseconds, loop=0)
