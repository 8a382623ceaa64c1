"""The GPU path: sites are bits of a bitmap, so a neighbour is found in two loads.

A bitmap also holds the sites past the capacity. They have the highest rows, and those read as no site.
"""

import math
from dataclasses import dataclass

import triton
import triton.language as tl
from torch import Tensor

from bevperc_plugins.sites import Sites, Window
from bevperc_plugins.sites.bitmap import Bitmap, counted, decode, encode, mark, no_bits, row_of
from bevperc_plugins.threads import BLOCK, WIDE_BLOCK, grid_of, thread_index


@triton.jit
def _window_around(  # type: ignore[no-untyped-def]
    position: tl.tensor, last: tl.tensor, SIZE: tl.constexpr, K: tl.constexpr, S: tl.constexpr, P: tl.constexpr
):
    """Along one axis, at most two windows hold a position. Returns the first or `last`, and whether it exists."""
    low, high = tl.maximum(position + P - K + S, 0) // S, tl.minimum((position + P) // S, SIZE - 1)
    return tl.where(last, high, low), tl.where(last, low < high, low <= high)


@triton.jit
def downsample_kernel(
    coarse_keys: tl.tensor,
    coarse_bits: tl.tensor,
    coarse_counts: tl.tensor,
    keys: tl.tensor,
    count: tl.tensor,
    SHAPE: tl.constexpr,
    COARSE_SHAPE: tl.constexpr,
    COARSE_CAPACITY: tl.constexpr,
    KERNEL: tl.constexpr,
    STRIDE: tl.constexpr,
    PADDING: tl.constexpr,
) -> None:
    """Eight threads to a site, one for each window around it. It runs twice: to mark, and with the counts to list."""
    thread = thread_index(BLOCK)
    is_site = thread // 8 < tl.load(count)
    x, y, z = decode(tl.load(keys + thread // 8, is_site, 0), SHAPE)
    x, has_x = _window_around(x, (thread & 4) > 0, COARSE_SHAPE[0], KERNEL[0], STRIDE[0], PADDING[0])
    y, has_y = _window_around(y, (thread & 2) > 0, COARSE_SHAPE[1], KERNEL[1], STRIDE[1], PADDING[1])
    z, has_z = _window_around(z, (thread & 1) > 0, COARSE_SHAPE[2], KERNEL[2], STRIDE[2], PADDING[2])
    key, exists = encode(x, y, z, COARSE_SHAPE), is_site & has_x & has_y & has_z
    if coarse_counts is None:
        mark(coarse_bits, key, exists)
    else:
        # Threads that reach the same site write the same key.
        row = row_of(coarse_bits, coarse_counts, key, exists)
        tl.store(coarse_keys + row - 1, key, (row > 0) & (row <= COARSE_CAPACITY))


@triton.jit
def neighbours_kernel(
    table: tl.tensor,
    output_keys: tl.tensor,
    output_count: tl.tensor,
    bits: tl.tensor,
    counts: tl.tensor,
    OUTPUT_SHAPE: tl.constexpr,
    OUTPUT_CAPACITY: tl.constexpr,
    SHAPE: tl.constexpr,
    CAPACITY: tl.constexpr,
    KERNEL: tl.constexpr,
    STRIDE: tl.constexpr,
    PADDING: tl.constexpr,
) -> None:
    taps = KERNEL[0] * KERNEL[1] * KERNEL[2]
    entry, sites = thread_index(WIDE_BLOCK), tl.load(output_count)
    found = tl.zeros_like(entry)
    if tl.program_id(0) * WIDE_BLOCK // taps <= sites:
        row, tap = entry // taps, entry % taps
        is_site = (row > 0) & (row <= sites)
        x, y, z = decode(tl.load(output_keys + row - 1, is_site, 0), OUTPUT_SHAPE)
        x = x * STRIDE[0] - PADDING[0] + tap // (KERNEL[1] * KERNEL[2])
        y = y * STRIDE[1] - PADDING[1] + tap // KERNEL[2] % KERNEL[1]
        z = z * STRIDE[2] - PADDING[2] + tap % KERNEL[2]
        found = row_of(bits, counts, encode(x, y, z, SHAPE), is_site)
    tl.store(table + entry, tl.where(found <= CAPACITY, found, 0), entry < (OUTPUT_CAPACITY + 1) * taps)


@triton.jit
def dense_rows_kernel(
    table: tl.tensor, bits: tl.tensor, counts: tl.tensor, SHAPE: tl.constexpr, CAPACITY: tl.constexpr
) -> None:
    place = thread_index(BLOCK)
    inside = place < SHAPE[0] * SHAPE[1] * SHAPE[2]
    key = encode(place // (SHAPE[1] * SHAPE[2]), place // SHAPE[2] % SHAPE[1], place % SHAPE[2], SHAPE)
    row = row_of(bits, counts, key, inside)
    tl.store(table + place, tl.where(row <= CAPACITY, row, 0), inside)


@dataclass(frozen=True)
class BitmapSites(Sites):
    """Any keys past the count are never written or read."""

    bitmap: Bitmap

    def neighbours(self, outputs: Sites, window: Window) -> Tensor:
        table = self.keys.new_empty(outputs.capacity + 1, math.prod(window.kernel))
        tensors = table, outputs.keys, outputs.count, *self.bitmap
        sizes = outputs.shape, outputs.capacity, self.shape, self.capacity, *window
        neighbours_kernel[grid_of(table.numel(), WIDE_BLOCK)](*tensors, *sizes)
        return table

    def downsampled(self, window: Window, capacity: int) -> "BitmapSites":
        shape = window.output_shape(self.shape)
        keys, bits = self.keys.new_empty(capacity), no_bits(shape, self.keys.device)
        launch = downsample_kernel[grid_of(8 * self.capacity)]
        arguments = self.keys, self.count, self.shape, shape, capacity, *window
        launch(keys, bits, None, *arguments)
        bitmap = counted(bits)
        launch(keys, *bitmap, *arguments)
        return BitmapSites(shape, capacity, keys, bitmap.total.clamp(max=capacity), bitmap.total, bitmap)

    def dense_rows(self) -> Tensor:
        table = self.keys.new_empty(self.shape)
        dense_rows_kernel[grid_of(table.numel())](table, *self.bitmap, self.shape, self.capacity)
        return table
