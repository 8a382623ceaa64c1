"""Captions and the legend."""

from collections.abc import Sequence
from functools import cache

from PIL import Image, ImageDraw, ImageFont

from bevperc.viewing.content import BACKGROUND, Color

TEXT_COLOR = (226, 230, 236)
FONT_SIZE = 14
LINE_HEIGHT = 18
PADDING = 4


@cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(FONT_SIZE)


def _width(text: str) -> int:
    return round(_font().getlength(text)) + 2 * PADDING


def caption(image: Image.Image, left: float, top: float, text: str, color: Color = TEXT_COLOR) -> None:
    """Text on a dark plate, moved into the picture if need be."""
    left, top = max(min(round(left), image.width - _width(text)), 0), max(round(top), 0)
    canvas = ImageDraw.Draw(image, "RGBA")
    canvas.rectangle((left, top, left + _width(text) - 1, top + LINE_HEIGHT - 1), (*BACKGROUND, 190))
    canvas.text((left + PADDING, top), text, color, _font())


def legend(entries: Sequence[tuple[str, Color | None]], width: int) -> Image.Image:
    """Names with their swatches, in as many rows as they need."""
    places, left, top = [], PADDING, PADDING
    for name, color in entries:
        needed = _width(name) + (LINE_HEIGHT if color else 0)
        if left > PADDING and left + needed > width:
            left, top = PADDING, top + LINE_HEIGHT
        places.append((left, top))
        left += needed + 2 * PADDING

    image = Image.new("RGB", (width, top + LINE_HEIGHT + PADDING), BACKGROUND)
    for (name, color), (left, top) in zip(entries, places, strict=True):
        if color:
            image.paste(color, (left + PADDING, top + 2, left + LINE_HEIGHT, top + LINE_HEIGHT - 2))
        caption(image, left + (LINE_HEIGHT if color else 0), top, name)
    return image
