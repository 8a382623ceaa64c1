"""The oracle for the kernels, and the CPU path: a stable sort brings each voxel's points together, in order."""

import torch
from torch import Tensor

from bevperc_plugins.capacity import pad_rows
from bevperc_plugins.sites.reference import NO_SITE, SortedSites, compact, encode, run_starts
from bevperc_plugins.voxelization import VoxelGrid


def voxelize(
    points: Tensor, usable: Tensor, corner: Tensor, size: Tensor, grid: VoxelGrid
) -> tuple[SortedSites, Tensor]:
    sites, members, sizes = _gather(points, usable, corner, size, grid)
    return sites, _at_capacity(members.sum(1) / sizes[:, None].clamp(min=1), grid)


def gather_points(
    points: Tensor, usable: Tensor, corner: Tensor, size: Tensor, grid: VoxelGrid
) -> tuple[SortedSites, Tensor, Tensor]:
    sites, members, sizes = _gather(points, usable, corner, size, grid)
    return sites, _at_capacity(members, grid), _at_capacity(sizes, grid)


def _at_capacity(rows: Tensor, grid: VoxelGrid) -> Tensor:
    return pad_rows(torch.cat([torch.zeros_like(rows[:1]), rows]), grid.max_voxels + 1)


def _gather(
    points: Tensor, usable: Tensor, corner: Tensor, size: Tensor, grid: VoxelGrid
) -> tuple[SortedSites, Tensor, Tensor]:
    x, y, z = ((points[:, :3] - corner) / size).floor().int().T
    # Rounding can put a point in range one cell too far.
    usable = usable & (x < grid.cells[0]) & (y < grid.cells[1]) & (z < grid.cells[2])
    keys, order = encode(grid.shape, x, y, z).where(usable, NO_SITE).sort(stable=True)

    opens_voxel = run_starts(keys)
    voxels_so_far = torch.zeros_like(opens_voxel).scatter(0, order, opens_voxel).cumsum(0, dtype=torch.int32)
    starts, real, count = compact(opens_voxel & (voxels_so_far[order] <= grid.max_voxels), grid.max_voxels)

    members = starts[:, None] + torch.arange(grid.points_per_voxel, device=points.device)
    belongs = real[:, None] & (members < len(keys))
    members = members.clamp(max=len(keys) - 1)
    belongs &= keys[members] == keys[starts, None]
    count = count.clone()  # A copy, since TensorRT wants its address aligned.
    sites = SortedSites(grid.shape, grid.max_voxels, keys[starts].where(real, NO_SITE), count, voxels_so_far[-1:])
    return sites, points[order[members]].where(belongs[..., None], 0.0), belongs.sum(1, dtype=torch.int32)
