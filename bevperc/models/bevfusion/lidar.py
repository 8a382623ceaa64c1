"""The LiDAR branch: a sparse encoder, from voxels to a BEV map."""

import math

import torch
from torch import Tensor, nn

from bevperc.config import BevFusionConfig
from bevperc.models.base import Stage
from bevperc.models.bevfusion.blocks import LIDAR_EPS
from bevperc.models.bevfusion.voxels import STRIDED, SUBMANIFOLD, table_specs
from bevperc_plugins import Window, sparse_convolve


class SparseConv(nn.Module):
    """With its batch norm, which `fold` works into the weights, and ReLU."""

    taps: Tensor
    shift: Tensor
    folded_away = ("weight", "norm")

    def __init__(self, inputs: int, outputs: int, window: Window = SUBMANIFOLD, gain: float = 1.0) -> None:
        super().__init__()
        spread = gain * math.sqrt(6 / (math.prod(window.kernel) * inputs))
        self.weight = nn.Parameter(torch.empty(*window.kernel, inputs, outputs).uniform_(-spread, spread))
        self.norm = nn.BatchNorm1d(outputs, LIDAR_EPS)

    def fold(self) -> None:
        norm = self.norm
        assert norm.running_mean is not None and norm.running_var is not None
        scale = norm.weight / (norm.running_var + norm.eps).sqrt()
        self.register_buffer("taps", (self.weight * scale).flatten(0, 2))
        self.register_buffer("shift", norm.bias - norm.running_mean * scale)

    def forward(self, features: Tensor, neighbours: Tensor, count: Tensor, *residual: Tensor) -> Tensor:
        return sparse_convolve(features, neighbours, count, self.taps, self.shift, *residual)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = SparseConv(width, width), SparseConv(width, width)

    def forward(self, features: Tensor, neighbours: Tensor, count: Tensor) -> Tensor:
        return self.conv2(self.conv1(features, neighbours, count), neighbours, count, features)


class LidarEncoder(Stage):
    outputs = ("lidar_bev",)
    exact = ("conv_input",)

    def __init__(self, config: BevFusionConfig) -> None:
        super().__init__()
        assert config.lidar
        self.inputs = tuple(table_specs(config))
        widths = config.lidar.widths
        # The gain is for an untrained model, whose input is raw metres and intensities.
        self.conv_input = SparseConv(len(config.points.columns), widths[0], gain=0.02)
        self.blocks = nn.ModuleList(Block(width) for width in widths for _ in range(2))
        steps = zip(widths, (*widths[1:], widths[-1]), STRIDED, strict=True)
        self.strided = nn.ModuleList(SparseConv(*step) for step in steps)

    def forward(self, voxels: Tensor, count: Tensor, *tables: Tensor) -> tuple[Tensor]:
        features = self.conv_input(voxels, tables[0], count).to(self.dtype)
        for level, strided in enumerate(self.strided):
            within, into_next, next_count = tables[3 * level : 3 * level + 3]
            for block in (self.blocks[2 * level], self.blocks[2 * level + 1]):
                features = block(features, within, count)
            features, count = strided(features, into_next, next_count), next_count
        x, y, _ = tables[-1].shape
        dense = features.index_select(0, tables[-1].permute(2, 0, 1).flatten())  # So that one plain transpose does.
        return (dense.T.reshape(1, -1, x, y),)
