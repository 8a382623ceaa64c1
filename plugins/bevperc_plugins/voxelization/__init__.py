"""Hard voxelization, as if the points were visited in order: the first voxels met, each of its first points."""

from typing import NamedTuple

from torch import Tensor

from bevperc_plugins.dispatch import module_for
from bevperc_plugins.sites import Sites, Triple


class VoxelGrid(NamedTuple):
    cells: Triple  # That points can fall in.
    shape: Triple  # Of the sparse grid, which may be taller.
    max_voxels: int
    points_per_voxel: int


def voxelize(points: Tensor, usable: Tensor, corner: Tensor, size: Tensor, grid: VoxelGrid) -> tuple[Sites, Tensor]:
    """The voxels' sites, and their points' means: `[1 + max_voxels, columns]`, with zeros where there is no site.

    points        [rows, columns]  fp32
    usable        [rows]           bool, from `find_usable_points`
    corner, size  [3]              fp32: the grid's lowest corner, and a voxel's size
    """
    return module_for(__name__, points.device).voxelize(points.contiguous(), usable, corner, size, grid)


def gather_voxel_points(
    points: Tensor, usable: Tensor, corner: Tensor, size: Tensor, grid: VoxelGrid
) -> tuple[Sites, Tensor, Tensor]:
    """The same voxels with their points, `[1 + max_voxels, points_per_voxel, columns]`, and how many each has.

    Where there is no site or no point, both are zero.
    """
    return module_for(__name__, points.device).gather_points(points.contiguous(), usable, corner, size, grid)
