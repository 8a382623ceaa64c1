"""The GPU path, with no sort. One bitmap holds every voxel that is met, and a second those that are kept.

Its atomics are integer OR and MIN, whose final values do not depend on the order of the threads.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from bevperc_plugins.sites.bitmap import Bitmap, counted, encode, mark, no_bits, row_of
from bevperc_plugins.sites.kernel import BitmapSites
from bevperc_plugins.threads import BLOCK, grid_of, thread_index
from bevperc_plugins.voxelization import VoxelGrid

NO_POINT = tl.constexpr(2**31 - 1)  # Later than any point.


@triton.jit
def _cell(row: tl.tensor, corner: tl.tensor, size: tl.tensor, usable: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    offset = tl.where(usable, tl.load(row + AXIS, usable, 0.0) - tl.load(corner + AXIS), 0.0)
    return tl.floor(tl.div_rn(offset, tl.load(size + AXIS))).to(tl.int32)  # `/` would not round as PyTorch does.


@triton.jit
def meet_kernel(
    keys: tl.tensor,
    bits: tl.tensor,
    points: tl.tensor,
    usable: tl.tensor,
    corner: tl.tensor,
    size: tl.tensor,
    POINTS: tl.constexpr,
    COLUMNS: tl.constexpr,
    CELLS: tl.constexpr,
    SHAPE: tl.constexpr,
) -> None:
    """Marks each point's voxel, and notes its key, or -1."""
    point = thread_index(BLOCK)
    row, is_usable = points + point * COLUMNS, tl.load(usable + point, point < POINTS, 0)
    x = _cell(row, corner, size, is_usable, 0)
    y = _cell(row, corner, size, is_usable, 1)
    z = _cell(row, corner, size, is_usable, 2)
    key, in_grid = encode(x, y, z, SHAPE), is_usable & (x < CELLS[0]) & (y < CELLS[1]) & (z < CELLS[2])
    mark(bits, key, in_grid)
    tl.store(keys + point, tl.where(in_grid, key, -1), point < POINTS)


@triton.jit
def first_point_kernel(
    opens_voxel: tl.tensor, firsts: tl.tensor, keys: tl.tensor, bits: tl.tensor, counts: tl.tensor, POINTS: tl.constexpr
) -> None:
    """It runs twice: to find each voxel's first point, and with `opens_voxel` to flag those points."""
    point = thread_index(BLOCK)
    key = tl.load(keys + point, point < POINTS, -1)
    first = firsts + row_of(bits, counts, key, key >= 0)
    if opens_voxel is None:
        tl.atomic_min(first, point, key >= 0, sem="relaxed")
    else:
        tl.store(opens_voxel + point, (tl.load(first, key >= 0, -1) == point).to(tl.int32), point < POINTS)


@triton.jit
def keep_kernel(
    bits: tl.tensor,
    keys: tl.tensor,
    opens_voxel: tl.tensor,
    voxels_so_far: tl.tensor,
    POINTS: tl.constexpr,
    CAPACITY: tl.constexpr,
) -> None:
    point = thread_index(BLOCK)
    opens = tl.load(opens_voxel + point, point < POINTS, 0) > 0
    mark(bits, tl.load(keys + point, opens, 0), opens & (tl.load(voxels_so_far + point, opens, 0) <= CAPACITY))


@triton.jit
def members_kernel(
    members: tl.tensor,
    site_keys: tl.tensor,
    keys: tl.tensor,
    bits: tl.tensor,
    counts: tl.tensor,
    POINTS: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    """Each slot keeps the earlier of its point and the one that comes, and passes the later to the next slot.

    In whatever order the points arrive, a voxel ends up with its first ones, in order.
    """
    point = thread_index(BLOCK)
    key = tl.load(keys + point, point < POINTS, -1)
    row = row_of(bits, counts, key, key >= 0)
    tl.store(site_keys + row - 1, key, row > 0)
    point = tl.where(row > 0, point, NO_POINT)
    for slot in range(SLOTS):
        held = tl.atomic_min(members + row * SLOTS + slot, point, point != NO_POINT, sem="relaxed")
        point = tl.where(point != NO_POINT, tl.maximum(point, held), NO_POINT)


@triton.jit
def mean_kernel(
    means: tl.tensor,
    members: tl.tensor,
    points: tl.tensor,
    ROWS: tl.constexpr,
    SLOTS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    entry = thread_index(BLOCK)
    inside = entry < ROWS * COLUMNS
    total, count = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK,), tl.float32)
    for slot in tl.static_range(SLOTS):
        point = tl.load(members + entry // COLUMNS * SLOTS + slot, inside, NO_POINT)
        filled = point != NO_POINT
        total += tl.load(points + tl.where(filled, point, 0) * COLUMNS + entry % COLUMNS, filled, 0.0)
        count += filled.to(tl.float32)
    tl.store(means + entry, tl.div_rn(total, tl.maximum(count, 1.0)), inside)


def voxelize(
    points: Tensor, usable: Tensor, corner: Tensor, size: Tensor, grid: VoxelGrid
) -> tuple[BitmapSites, Tensor]:
    sites, members = _find_members(points, usable, corner, size, grid)
    means = points.new_empty(len(members), points.shape[1])
    mean_kernel[grid_of(means.numel())](means, members, points, *members.shape, points.shape[1])
    return sites, means


def gather_points(
    points: Tensor, usable: Tensor, corner: Tensor, size: Tensor, grid: VoxelGrid
) -> tuple[BitmapSites, Tensor, Tensor]:
    sites, members = _find_members(points, usable, corner, size, grid)
    filled = members != NO_POINT.value
    gathered = points.index_select(0, (members * filled).flatten()).view(*members.shape, -1)
    return sites, gathered.where(filled[..., None], 0.0), filled.sum(1, dtype=torch.int32)


def _find_members(
    points: Tensor, usable: Tensor, corner: Tensor, size: Tensor, grid: VoxelGrid
) -> tuple[BitmapSites, Tensor]:
    """The sites, and the index of the point in each of their slots."""
    keys, bits = points.new_empty(len(points), dtype=torch.int32), no_bits(grid.shape, points.device)
    meet_kernel[grid_of(len(points))](keys, bits, points, usable, corner, size, *points.shape, grid.cells, grid.shape)
    kept, needed = _first_met(keys, counted(bits), grid)

    members = keys.new_full((grid.max_voxels + 1, grid.points_per_voxel), NO_POINT.value)
    site_keys = keys.new_empty(grid.max_voxels)
    members_kernel[grid_of(len(points))](members, site_keys, keys, *kept, len(points), grid.points_per_voxel)
    return BitmapSites(grid.shape, grid.max_voxels, site_keys, needed.clamp(max=grid.max_voxels), needed, kept), members


def _first_met(keys: Tensor, met: Bitmap, grid: VoxelGrid) -> tuple[Bitmap, Tensor]:
    """The voxels that fit the capacity, and how many were met in all."""
    points, threads = len(keys), grid_of(len(keys))
    firsts, opens_voxel = keys.new_full((points + 1,), NO_POINT.value), torch.empty_like(keys)
    first_point_kernel[threads](None, firsts, keys, *met, points)
    first_point_kernel[threads](opens_voxel, firsts, keys, *met, points)
    voxels_so_far, bits = opens_voxel.cumsum(0, dtype=torch.int32), no_bits(grid.shape, keys.device)
    keep_kernel[threads](bits, keys, opens_voxel, voxels_so_far, points, grid.max_voxels)
    return counted(bits), voxels_so_far[-1:]
