"""The GPU path: one thread for each pixel, in OpenCV's integer arithmetic."""

import triton
import triton.language as tl
from torch import Tensor

from bevperc_plugins.pixels.encodings import Encoding
from bevperc_plugins.threads import BLOCK, grid_of, thread_index

YUV_BITS, YUV_HALF = tl.constexpr(20), tl.constexpr(2**19)  # BT.601's coefficients are fixed-point numbers.
MAP_STEPS = tl.constexpr(32)  # How many positions a map can name between two pixels.


@triton.jit
def _read(pointer: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(pointer, mask, 0).to(tl.int32)


@triton.jit
def _from_yuv(y: tl.tensor, u: tl.tensor, v: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """BT.601, with Y from 16 to 235."""
    luma, u, v = tl.maximum(y - 16, 0) * 1220542 + YUV_HALF, u - 128, v - 128
    red, green, blue = luma + 1673527 * v, luma - 852492 * v - 409993 * u, luma + 2116026 * u
    return red >> YUV_BITS, green >> YUV_BITS, blue >> YUV_BITS


@triton.jit
def _demosaic(
    centre: tl.tensor, inside: tl.tensor, in_red_row: tl.tensor, in_red_column: tl.tensor, WIDTH: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Each colour that a pixel lacks is the mean of its nearest neighbours that have it."""
    own, above, below = _read(centre, inside), centre - WIDTH, centre + WIDTH
    across = _read(centre - 1, inside) + _read(centre + 1, inside)
    along = _read(above, inside) + _read(below, inside)
    corners = _read(above - 1, inside) + _read(above + 1, inside) + _read(below - 1, inside) + _read(below + 1, inside)
    is_green = in_red_row != in_red_column
    of_this_row = tl.where(is_green, (across + 1) >> 1, own)
    of_next_row = tl.where(is_green, (along + 1) >> 1, (corners + 2) >> 2)
    green = tl.where(is_green, own, (across + along + 2) >> 2)
    return tl.where(in_red_row, of_this_row, of_next_row), green, tl.where(in_red_row, of_next_row, of_this_row)


@triton.jit
def convert_kernel(
    output: tl.tensor,
    image: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    LAYOUT: tl.constexpr,
    CHANNELS: tl.constexpr,
    FIRST: tl.constexpr,
    SECOND: tl.constexpr,
    THIRD: tl.constexpr,
) -> None:
    pixel = thread_index(BLOCK)
    inside, row, column = pixel < HEIGHT * WIDTH, pixel // WIDTH, pixel % WIDTH
    if LAYOUT == "interleaved":
        own = image + pixel * CHANNELS
        red, green, blue = _read(own + FIRST, inside), _read(own + SECOND, inside), _read(own + THIRD, inside)
    elif LAYOUT == "bayer":
        # The outermost pixels repeat their neighbours.
        row, column = tl.minimum(tl.maximum(row, 1), HEIGHT - 2), tl.minimum(tl.maximum(column, 1), WIDTH - 2)
        red, green, blue = _demosaic(
            image + row * WIDTH + column, inside, row % 2 == FIRST, column % 2 == SECOND, WIDTH
        )
    else:
        pair = pixel // 2 * 4 if LAYOUT == "yuv422" else (HEIGHT + row // 2) * WIDTH + column // 2 * 2
        y = _read(image + pixel * CHANNELS + FIRST, inside)
        red, green, blue = _from_yuv(y, _read(image + pair + SECOND, inside), _read(image + pair + THIRD, inside))
    tl.store(output + 3 * pixel, tl.minimum(tl.maximum(red, 0), 255), inside)
    tl.store(output + 3 * pixel + 1, tl.minimum(tl.maximum(green, 0), 255), inside)
    tl.store(output + 3 * pixel + 2, tl.minimum(tl.maximum(blue, 0), 255), inside)


@triton.jit
def remap_kernel(
    output: tl.tensor,
    image: tl.tensor,
    corners: tl.tensor,
    fractions: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    byte = thread_index(BLOCK)
    inside, pixel = byte < 3 * HEIGHT * WIDTH, byte // 3
    left, top = _read(corners + 2 * pixel, inside), _read(corners + 2 * pixel + 1, inside)
    fraction = _read(fractions + pixel, inside)
    right_share, lower_share = fraction % MAP_STEPS, fraction // MAP_STEPS
    total = tl.full((BLOCK,), MAP_STEPS * MAP_STEPS // 2, tl.int32)
    for corner in tl.static_range(4):
        row, column = top + corner // 2, left + corner % 2
        exists = inside & (row >= 0) & (row < HEIGHT) & (column >= 0) & (column < WIDTH)
        row_share = lower_share if corner // 2 else MAP_STEPS - lower_share
        column_share = right_share if corner % 2 else MAP_STEPS - right_share
        total += _read(image + (row * WIDTH + column) * 3 + byte % 3, exists) * row_share * column_share
    tl.store(output + byte, total // (MAP_STEPS * MAP_STEPS), inside)


def convert(image: Tensor, encoding: Encoding) -> Tensor:
    height, width = encoding.size(image.shape)
    output = image.new_empty(height, width, 3)
    convert_kernel[grid_of(height * width)](
        output, image.contiguous(), height, width, encoding.layout, encoding.channels, *encoding.places
    )
    return output


def remap(image: Tensor, corners: Tensor, fractions: Tensor) -> Tensor:
    output = image.new_empty(image.shape)
    remap_kernel[grid_of(image.numel())](output, image.contiguous(), corners, fractions, *image.shape[:2])
    return output
