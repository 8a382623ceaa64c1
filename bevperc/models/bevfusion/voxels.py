"""From points to voxels, and on to every table that the sparse encoder reads."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bevperc.config import BevFusionConfig
from bevperc.models.bevfusion.sites import NO_SITE, Sites, Triple, Window, compact, encode, run_starts
from bevperc.tensors import TensorSpec
from bevperc_plugins.capacity import pad_rows

SUBMANIFOLD = Window()
STRIDED = (
    Window(stride=(2, 2, 2)),
    Window(stride=(2, 2, 2)),
    Window(stride=(2, 2, 2), padding=(1, 1, 0)),
    Window(kernel=(1, 1, 3), stride=(1, 1, 2), padding=(0, 0, 0)),
)


class Level(NamedTuple):
    shape: Triple
    capacity: int


def levels(config: BevFusionConfig) -> list[Level]:
    """The voxels' grid and the grid after each strided convolution."""
    assert config.lidar
    found = [Level(config.sparse_shape, config.lidar.max_voxels)]
    for window, growth in zip(STRIDED, config.lidar.site_capacity, strict=True):
        shape = window.output_shape(found[-1].shape)
        found.append(Level(shape, min(math.ceil(growth * config.lidar.max_voxels), math.prod(shape))))
    return found


def table_specs(config: BevFusionConfig) -> dict[str, TensorSpec]:
    """`within_i` is level i's submanifold table, and `into_i` that of the strided layer that leads to it."""
    grids = levels(config)
    specs = {"voxels": TensorSpec("float32", (grids[0].capacity + 1, len(config.points.columns)))}
    specs["sites_0"] = TensorSpec("int32", (1,))
    for index, window in enumerate(STRIDED):
        specs[f"within_{index}"] = TensorSpec("int32", (grids[index].capacity + 1, 27))
        specs[f"into_{index + 1}"] = TensorSpec("int32", (grids[index + 1].capacity + 1, math.prod(window.kernel)))
        specs[f"sites_{index + 1}"] = TensorSpec("int32", (1,))
    return specs | {"dense_rows": TensorSpec("int32", grids[-1].shape)}


class VoxelTables(nn.Module):
    """Returns the tensors of `table_specs`, and how many sites each level would need."""

    corner: Tensor
    voxel_size: Tensor
    cells: Tensor

    def __init__(self, config: BevFusionConfig) -> None:
        super().__init__()
        assert config.lidar
        self.levels, self.points_per_voxel = levels(config), config.lidar.points_per_voxel
        self.register_buffer("corner", torch.tensor([span[0] for span in config.range.spans]))
        self.register_buffer("voxel_size", torch.tensor(config.lidar.voxel_size))
        self.register_buffer("cells", torch.tensor(config.voxel_shape, dtype=torch.int32))

    def forward(self, points: Tensor, usable: Tensor) -> tuple[list[Tensor], Tensor]:
        sites, means, total = self._voxelize(points, usable)
        tables, needed = [pad_rows(F.pad(means, (0, 0, 1, 0)), self.levels[0].capacity + 1), sites.count], [total]
        for window, level, following in zip(STRIDED, self.levels, self.levels[1:], strict=False):
            coarser, total = sites.downsampled(window, following.capacity)
            tables.append(pad_rows(sites.neighbours(sites, SUBMANIFOLD), level.capacity + 1))
            tables += [pad_rows(sites.neighbours(coarser, window), following.capacity + 1), coarser.count]
            needed.append(total)
            sites = coarser
        return [*tables, sites.dense_rows()], torch.cat(needed)

    def _voxelize(self, points: Tensor, usable: Tensor) -> tuple[Sites, Tensor, Tensor]:
        """As if the points were visited in order: the first voxels met, each the mean of its first points."""
        shape, capacity = self.levels[0]
        cell = ((points[:, :3] - self.corner) / self.voxel_size).floor().int()
        usable = usable & (cell < self.cells).all(1)  # Rounding can put a point in range one cell too far.
        keys, order = encode(shape, *cell.T).where(usable, NO_SITE).sort(stable=True)

        opens_voxel = run_starts(keys)
        voxels_so_far = torch.zeros_like(opens_voxel).scatter(0, order, opens_voxel).cumsum(0, dtype=torch.int32)
        starts, real, count = compact(opens_voxel & (voxels_so_far[order] <= capacity), capacity)

        members = starts[:, None] + torch.arange(self.points_per_voxel, device=points.device)
        belongs = real[:, None] & (members < len(keys))
        members = members.clamp(max=len(keys) - 1)
        belongs &= keys[members] == keys[starts, None]
        sums = points[order[members]].where(belongs[..., None], 0.0).sum(1)
        means = sums / belongs.sum(1, keepdim=True).clamp(min=1)
        return Sites(shape, keys[starts].where(real, NO_SITE), count), means, voxels_so_far[-1:]
