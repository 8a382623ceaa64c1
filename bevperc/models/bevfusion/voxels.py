"""From points to voxels, and on to every table that the sparse encoder reads."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from bevperc.config import BevFusionConfig
from bevperc.tensors import TensorSpec
from bevperc_plugins import VoxelGrid, Window, voxelize
from bevperc_plugins.sites import Triple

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

    def __init__(self, config: BevFusionConfig) -> None:
        super().__init__()
        assert config.lidar
        self.levels = levels(config)
        self.grid = VoxelGrid(config.voxel_shape, *self.levels[0], config.lidar.points_per_voxel)
        self.register_buffer("corner", torch.tensor([span[0] for span in config.range.spans]))
        self.register_buffer("voxel_size", torch.tensor(config.lidar.voxel_size))

    def forward(self, points: Tensor, usable: Tensor) -> tuple[list[Tensor], Tensor]:
        sites, means = voxelize(points, usable, self.corner, self.voxel_size, self.grid)
        tables, needed = [means, sites.count], [sites.needed]
        for window, level in zip(STRIDED, self.levels[1:], strict=True):
            coarser = sites.downsampled(window, level.capacity)
            tables += [sites.neighbours(sites, SUBMANIFOLD), sites.neighbours(coarser, window), coarser.count]
            needed.append(coarser.needed)
            sites = coarser
        return [*tables, sites.dense_rows()], torch.cat(needed)
