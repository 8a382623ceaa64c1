"""From a camera's own pixels to RGB as a pinhole would see it. The kernels give OpenCV's bits.

convert_pixels   uint8 in one of `ENCODINGS` to RGB `[height, width, 3]`
remap_pixels     RGB to RGB, through a pair of OpenCV's fixed-point maps; black where they point outside
"""

from torch import Tensor

from bevperc_plugins.dispatch import module_for
from bevperc_plugins.pixels.encodings import ENCODINGS


def convert_pixels(image: Tensor, encoding: str) -> Tensor:
    if encoding == "rgb8":
        return image
    return module_for(__name__, image.device).convert(image, ENCODINGS[encoding])


def remap_pixels(image: Tensor, corners: Tensor, fractions: Tensor) -> Tensor:
    """`corners` is int16 `[height, width, 2]`, and `fractions` int16 `[height, width]`, as for `cv2.CV_16SC2`."""
    return module_for(__name__, image.device).remap(image, corners, fractions)
