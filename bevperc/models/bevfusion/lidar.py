"""The LiDAR branch: a sparse encoder, from voxels to a BEV map."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bevperc.models.base import Stage
from bevperc.models.bevfusion.config import BevFusionConfig
from bevperc.models.bevfusion.lidar_config import FourierConfig, SparseEncoderConfig
from bevperc.models.bevfusion.voxels import SUBMANIFOLD, strided_windows, table_specs
from bevperc_plugins import Window, sparse_convolve

NORM_EPS = 1e-3


class SparseConv(nn.Module):
    """A sparse convolution with its ReLU and its batch norm, which `fold` works into the weights."""

    taps: Tensor
    shift: Tensor
    folded_away = ("weight", "norm")

    def __init__(self, inputs: int, outputs: int, window: Window = SUBMANIFOLD, gain: float = 1.0) -> None:
        super().__init__()
        spread = gain * math.sqrt(6 / (math.prod(window.kernel) * inputs))
        self.weight = nn.Parameter(torch.empty(*window.kernel, inputs, outputs).uniform_(-spread, spread))
        self.norm = nn.BatchNorm1d(outputs, NORM_EPS)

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


class FourierEncoding(nn.Module):
    """AWML's. All the cosines come first, and within each half the column is the slow index."""

    low: Tensor
    high: Tensor
    exponents: Tensor

    def __init__(self, config: FourierConfig) -> None:
        super().__init__()
        self.register_buffer("low", torch.tensor(config.low))
        self.register_buffer("high", torch.tensor(config.high))
        self.register_buffer("exponents", 2.0 ** torch.arange(config.octaves))

    def forward(self, voxels: Tensor) -> Tensor:
        angles = (((voxels[1:] - self.low) / (self.high - self.low))[:, :, None] * math.pi * self.exponents).flatten(1)
        return F.pad(torch.cat([angles.cos(), angles.sin()], dim=1), (0, 0, 1, 0))  # Row 0 must stay zero.


def encoded_width(config: BevFusionConfig) -> int:
    assert isinstance(config.lidar, SparseEncoderConfig)
    return len(config.points.columns) * (2 * config.lidar.encoding.octaves if config.lidar.encoding else 1)


def to_bev(rows: Tensor, dense_rows: Tensor) -> Tensor:
    """`[1, channels * z, x, y]`, from the row that `dense_rows` names at each place of the grid."""
    x, y, _ = dense_rows.shape
    # With z as the slowest index of the places, one transpose puts it between the channels and x.
    return rows.index_select(0, dense_rows.permute(2, 0, 1).flatten()).T.reshape(1, -1, x, y)


class LidarEncoder(Stage):
    outputs = ("lidar_bev",)
    keep_fp32 = ("encoding", "conv_input")

    def __init__(self, config: BevFusionConfig) -> None:
        super().__init__()
        lidar = config.lidar
        assert isinstance(lidar, SparseEncoderConfig)
        unread = [f"within_{level}" for level, blocks in enumerate(lidar.stage_blocks) if level and not blocks]
        self.inputs = tuple(name for name in table_specs(config) if name not in unread)
        self.encoding = FourierEncoding(lidar.encoding) if lidar.encoding else nn.Identity()
        # The gain is for an untrained model, whose input is raw metres and intensities.
        self.conv_input = SparseConv(encoded_width(config), lidar.widths[0], gain=1 if lidar.encoding else 0.02)
        self.stages = nn.ModuleList()
        *windows, last_window = strided_windows(lidar)
        for level, (width, blocks) in enumerate(zip(lidar.widths, lidar.stage_blocks, strict=True)):
            strided = [SparseConv(width, lidar.widths[level + 1], windows[level])] if level < len(windows) else []
            self.stages.append(nn.ModuleList([*(Block(width) for _ in range(blocks)), *strided]))
        self.conv_out = SparseConv(lidar.widths[-1], lidar.output_width or lidar.widths[-1], last_window)

    def forward(self, voxels: Tensor, dense_rows: Tensor, **tables: Tensor) -> dict[str, Tensor]:
        features = self.conv_input(self.encoding(voxels), tables["within_0"], tables["sites_0"]).to(self.dtype)
        level = 0
        for layer in (*(layer for stage in self.stages for layer in stage.children()), self.conv_out):
            if isinstance(layer, Block):
                features = layer(features, tables[f"within_{level}"], tables[f"sites_{level}"])
            else:
                level += 1
                features = layer(features, tables[f"into_{level}"], tables[f"sites_{level}"])
        return {"lidar_bev": to_bev(features, dense_rows)}
