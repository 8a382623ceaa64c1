"""From points to voxels, and on to every table that the sparse encoder reads."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from bevperc.models.bevfusion.config import BevFusionConfig
from bevperc.models.bevfusion.lidar_config import SparseEncoderConfig, Triple
from bevperc.tensors import TensorSpec
from bevperc_plugins import VoxelGrid, Window, voxelize

SUBMANIFOLD = Window()
ALONG_Z = Window(kernel=(1, 1, 3), stride=(1, 1, 2), padding=(0, 0, 0))  # The encoder's last layer.
COUNT = TensorSpec("int32", (1,))


class Level(NamedTuple):
    shape: Triple
    capacity: int


def strided_windows(lidar: SparseEncoderConfig) -> list[Window]:
    return [*(Window(stride=(2, 2, 2), padding=padding) for padding in lidar.stage_paddings), ALONG_Z]


def levels(config: BevFusionConfig) -> list[Level]:
    """The voxels' grid, and the grid after each strided convolution."""
    lidar = config.lidar
    assert isinstance(lidar, SparseEncoderConfig)
    first, *later = lidar.grids(config.range)
    capacities = (math.ceil(growth * lidar.max_voxels) for growth in lidar.growths)
    pairs = zip(later, capacities, strict=True)
    return [Level(first, lidar.max_voxels), *(Level(shape, min(most, math.prod(shape))) for shape, most in pairs)]


def table_specs(config: BevFusionConfig) -> dict[str, TensorSpec]:
    """`within_i` is level i's submanifold table, and `into_i` that of the strided layer that leads to it."""
    assert isinstance(config.lidar, SparseEncoderConfig)
    grids = levels(config)
    specs = {"voxels": TensorSpec("float32", (grids[0].capacity + 1, len(config.points.columns))), "sites_0": COUNT}
    for index, window in enumerate(strided_windows(config.lidar)):
        specs[f"within_{index}"] = TensorSpec("int32", (grids[index].capacity + 1, 27))
        specs[f"into_{index + 1}"] = TensorSpec("int32", (grids[index + 1].capacity + 1, math.prod(window.kernel)))
        specs[f"sites_{index + 1}"] = COUNT
    return specs | {"dense_rows": TensorSpec("int32", grids[-1].shape)}


class Voxelizer(nn.Module):
    """What voxels and pillars have in common: their grid, and the tensors that they make."""

    corner: Tensor
    voxel_size: Tensor
    output_specs: dict[str, TensorSpec]  # `sites_needed` is among them: each level's count, were there no capacity.

    def __init__(self, config: BevFusionConfig, shape: Triple) -> None:
        super().__init__()
        lidar = config.lidar
        assert lidar
        self.grid = VoxelGrid(lidar.cells(config.range), shape, lidar.max_voxels, lidar.points_per_voxel)
        self.register_buffer("corner", torch.tensor([span[0] for span in config.range.spans]))
        self.register_buffer("voxel_size", torch.tensor(lidar.voxel_size))


class VoxelTables(Voxelizer):
    def __init__(self, config: BevFusionConfig) -> None:
        assert isinstance(config.lidar, SparseEncoderConfig)
        first, *later = levels(config)
        super().__init__(config, first.shape)
        self.strided = list(zip(strided_windows(config.lidar), later, strict=True))
        self.output_specs = table_specs(config) | {"sites_needed": TensorSpec("int32", (1 + len(later),))}

    def forward(self, points: Tensor, usable: Tensor) -> dict[str, Tensor]:
        sites, means = voxelize(points, usable, self.corner, self.voxel_size, self.grid)
        tables, needed = {"voxels": means, "sites_0": sites.count}, [sites.needed]
        for index, (window, level) in enumerate(self.strided):
            coarser = sites.downsampled(window, level.capacity)
            tables[f"within_{index}"] = sites.neighbours(sites, SUBMANIFOLD)
            tables[f"into_{index + 1}"] = sites.neighbours(coarser, window)
            tables[f"sites_{index + 1}"] = coarser.count
            needed.append(coarser.needed)
            sites = coarser
        return tables | {"dense_rows": sites.dense_rows(), "sites_needed": torch.cat(needed)}
