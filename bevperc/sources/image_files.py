"""Images, from their files."""

import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageFile, TiffImagePlugin
from torch import Tensor

from bevperc.config.images import MAX_IMAGE_SIDE
from bevperc.errors import ConfigError, DamagedFileError, DatasetError

UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
END_OF_JPEG = b"\xff\xd9"


def read_image(file: Path) -> np.ndarray:
    """uint8 `[height, width, 3]`, as Pillow decodes it."""
    try:
        with Image.open(file) as image:
            if max(image.size) > MAX_IMAGE_SIDE:
                raise DatasetError(f"{file} is {image.width}x{image.height}, and the limit is {MAX_IMAGE_SIDE} a side.")
            if _is_deep(image):
                raise DatasetError(f"{file} has more than 8 bits a channel. Convert the images as training did.")
            if (image.format, image.mode) == ("JPEG", "RGB"):
                # The same bits, but Pillow holds the GIL for a third of its time, so many cores would gain little.
                # This one stops at any flaw, of which Pillow forgives some. A bare checkout may lack it.
                with suppress(ValueError, ImportError):
                    from simplejpeg import decode_jpeg

                    return decode_jpeg(file.read_bytes(), "RGB", fastdct=False, fastupsample=False)
            return np.array(image if image.mode == "RGB" else image.convert("RGB"))
    except UNREADABLE as error:
        raise DamagedFileError(f"Cannot read the image {file}: {error}") from error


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

    def read(self, files: Iterable[Path]) -> dict[Path, Tensor]:
        """Those that it can decode. The others are left for `read_image` to read or refuse."""
        whole = {file: content for file in files if (content := _whole_jpeg(file))}
        if not whole:
            return {}
        encoded = [torch.frombuffer(content, dtype=torch.uint8) for content in whole.values()]
        try:
            decoded = self._decode(encoded, mode="RGB", device=self._device)
        except RuntimeError:
            return {}
        return {file: planes.permute(1, 2, 0) for file, planes in zip(whole, decoded, strict=True)}


def _whole_jpeg(file: Path) -> bytearray | None:
    """nvJPEG does not promise to notice a file that is cut short."""
    try:
        with Image.open(file) as image:
            fits = (image.format, image.mode) == ("JPEG", "RGB") and max(image.size) <= MAX_IMAGE_SIDE
        content = bytearray(file.read_bytes() if fits else b"")
    except UNREADABLE:
        return None
    return content if content.rstrip(b"\0").endswith(END_OF_JPEG) else None
