"""Images in JPEG, PNG and the like, from files or from messages."""

import io
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from PIL import Image, ImageFile, TiffImagePlugin, UnidentifiedImageError
from torch import Tensor

from bevperc.config.images import MAX_IMAGE_SIDE
from bevperc.errors import ConfigError, DamagedFileError, DatasetError

UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
END_OF_JPEG = b"\xff\xd9"
COMPRESSED = ("jpeg", "png")

Key = TypeVar("Key")
Encoded = Path | bytes


def decode_image(encoded: Encoded, name: object = None) -> np.ndarray:
    """uint8 `[height, width, 3]`, as Pillow decodes it. Errors call it `name`, or else by its path."""
    name = name or encoded
    try:
        with _open(encoded) as image:
            if max(image.size) > MAX_IMAGE_SIDE:
                raise DatasetError(f"{name} is {image.width}x{image.height}, and the limit is {MAX_IMAGE_SIDE} a side.")
            if _is_deep(image):
                raise DatasetError(f"{name} has more than 8 bits a channel. Convert the images as training did.")
            if (image.format, image.mode) == ("JPEG", "RGB"):
                # The same bits, but Pillow holds the GIL for a third of its time, so many cores would gain little.
                # This one stops at any flaw, of which Pillow forgives some. A bare checkout may lack it.
                with suppress(ValueError, ImportError):
                    from simplejpeg import decode_jpeg

                    return decode_jpeg(_content(encoded), "RGB", fastdct=False, fastupsample=False)
            return np.array(image if image.mode == "RGB" else image.convert("RGB"))
    except UnidentifiedImageError as error:
        raise DamagedFileError(f"Cannot read the image {name}: it is not a JPEG, a PNG or the like") from error
    except UNREADABLE as error:
        raise DamagedFileError(f"Cannot read the image {name}: {error}") from error


def image_size(content: bytes, name: object) -> tuple[int, int]:
    """The height and width, from the header alone."""
    try:
        with _open(content) as image:
            return image.height, image.width
    except UNREADABLE as error:
        raise DamagedFileError(f"Cannot read the image {name}: it is not a JPEG, a PNG or the like") from error


def _open(encoded: Encoded) -> ImageFile.ImageFile:
    return Image.open(encoded if isinstance(encoded, Path) else io.BytesIO(encoded))


def _content(encoded: Encoded) -> bytes:
    return encoded.read_bytes() if isinstance(encoded, Path) else encoded


def _is_deep(image: ImageFile.ImageFile) -> bool:
    """Pillow calls a 16-bit colour image RGB, and keeps each value's top byte: black, if it has 12 bits of data."""
    tiff_bits = getattr(image, "tag_v2", {}).get(TiffImagePlugin.BITSPERSAMPLE, [8])
    return image.mode.startswith(("I", "F")) or max(tiff_bits) > 8 or bool(re.search(r";16[BLN]", str(image.tile)))


class NvJpeg:
    """Decodes a frame's JPEGs together, on the GPU. Its values differ a little from Pillow's."""

    def __init__(self, device: torch.device) -> None:
        if device.type != "cuda":
            raise ConfigError("nvJPEG decodes on a GPU, and none is in use. Leave out --nvjpeg.")
        try:
            from torchvision.io import decode_jpeg
        except (ImportError, RuntimeError) as error:
            raise ConfigError(f"--nvjpeg needs torchvision ({error}). Install bevperc's `nvjpeg` extra.") from error
        warnings.filterwarnings("ignore", "The image decoding and encoding capabilities of TorchVision")
        self._decode, self._device = decode_jpeg, device

    def decode(self, images: Mapping[Key, Encoded]) -> dict[Key, Tensor]:
        """Those that it can decode. The others are left for `decode_image` to read or refuse."""
        whole = {key: content for key, image in images.items() if (content := _whole_jpeg(image))}
        if not whole:
            return {}
        encoded = [torch.frombuffer(content, dtype=torch.uint8) for content in whole.values()]
        try:
            decoded = self._decode(encoded, mode="RGB", device=self._device)
        except RuntimeError:
            return {}
        return {key: planes.permute(1, 2, 0) for key, planes in zip(whole, decoded, strict=True)}


def _whole_jpeg(encoded: Encoded) -> bytearray | None:
    """nvJPEG does not promise to notice a file that is cut short."""
    try:
        with _open(encoded) as image:
            fits = (image.format, image.mode) == ("JPEG", "RGB") and max(image.size) <= MAX_IMAGE_SIDE
        content = bytearray(_content(encoded) if fits else b"")
    except UNREADABLE:
        return None
    return content if content.rstrip(b"\0").endswith(END_OF_JPEG) else None
