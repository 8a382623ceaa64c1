"""The Swin transformer, with mmdetection's weights. Tokens are `[images, rows * columns, channels]`."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bevperc.config.backbones import SwinConfig
from bevperc_plugins import attend_in_windows

PATCH = 4
MASKED = -100.0
Size = tuple[int, int]


class WindowAttention(nn.Module):
    """Padding, shifting and cutting into windows and heads are together one gather, and so is undoing them."""

    relative_position_index: Tensor
    into_windows: Tensor
    out_of_windows: Tensor
    logit_bias: Tensor

    def __init__(self, width: int, heads: int, window: int, size: Size, shift: int) -> None:
        super().__init__()
        self.heads, self.window, self.size, self.shift = heads, window, size, shift
        self.relative_position_bias_table = nn.Parameter(0.02 * torch.randn((2 * window - 1) ** 2, heads))
        places = (torch.arange(window)[:, None] * (2 * window - 1) + torch.arange(window)).flatten()
        self.register_buffer("relative_position_index", places[:, None] - places + places[-1])
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)

    def fold(self) -> None:
        (rows, columns), window, shift = self.size, self.window, self.shift
        count = rows * columns

        def windows(grid: Tensor) -> Tensor:
            return grid.unfold(0, window, window).unfold(1, window, window).reshape(-1, window**2)

        def bands(length: int) -> Tensor:
            return (torch.arange(length) >= length - window).long() + (torch.arange(length) >= length - shift)

        # Padding reads one extra token of zeros. It is not masked; the weights were trained that way.
        padded = F.pad(torch.arange(count).view(rows, columns), (0, -columns % window, 0, -rows % window), value=count)
        tokens = windows(padded.roll((-shift, -shift), (0, 1))).flatten()
        bias = self.relative_position_bias_table[self.relative_position_index].permute(2, 0, 1)
        if shift:
            region = windows(3 * bands(len(padded))[:, None] + bands(padded.shape[1]))
            bias = (bias + MASKED * (region[:, None, :, None] != region[:, None, None, :])).flatten(0, 1)
        # A row is one head of one token: [token, q/k/v, head] going in, and [window, head, place] coming out.
        by_head = (tokens.view(-1, 1, window**2) * 3 * self.heads + torch.arange(self.heads)[:, None]).flatten()
        into_windows = by_head + self.heads * torch.arange(3)[:, None]
        self.register_buffer("into_windows", into_windows.int(), persistent=False)
        self.register_buffer("out_of_windows", by_head.argsort()[: count * self.heads].int(), persistent=False)
        self.register_buffer("logit_bias", bias.contiguous()[None], persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        qkv = self.qkv(F.pad(tokens, (0, 0, 0, 1)))
        return self.proj(attend_in_windows(qkv, self.into_windows, self.out_of_windows, self.logit_bias))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, window: int, size: Size, *, shifted: bool) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width)
        self.window_attention = WindowAttention(width, heads, window, size, window // 2 if shifted else 0)
        self.norm2 = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 4 * width)
        self.contract = nn.Linear(4 * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.window_attention(self.norm1(tokens))
        return tokens + self.contract(F.gelu(self.expand(self.norm2(tokens))))


class PatchMerging(nn.Module):
    def __init__(self, width: int, size: Size) -> None:
        super().__init__()
        self.size = size
        self.norm = nn.LayerNorm(4 * width)
        self.reduction = nn.Linear(4 * width, 2 * width, bias=False)

    def fold(self) -> None:
        """Checkpoints have the channel first, then its place in the patch. The other way round is a cheaper copy."""
        for weight in (self.norm.weight, self.norm.bias, self.reduction.weight):
            weight.copy_(weight.unflatten(-1, (-1, 4)).transpose(-1, -2).flatten(-2))

    def forward(self, tokens: Tensor) -> Tensor:
        (rows, columns), width = self.size, tokens.shape[2]
        grid = F.pad(tokens.reshape(-1, rows, columns, width), (0, 0, 0, columns % 2, 0, rows % 2))
        rows, columns = math.ceil(rows / 2), math.ceil(columns / 2)
        patches = grid.reshape(-1, rows, 2, columns, 2, width).transpose(2, 3)
        return self.reduction(self.norm(patches.reshape(-1, rows * columns, 4 * width)))


class Swin(nn.Module):
    """Returns maps of `channels` at strides 8, 16 and 32."""

    def __init__(self, config: SwinConfig, image_size: Size) -> None:
        super().__init__()
        embedding = {"projection": nn.Conv2d(3, config.width, PATCH, PATCH), "norm": nn.LayerNorm(config.width)}
        self.patch_embed = nn.ModuleDict(embedding)
        self.blocks, self.merges, self.norms = nn.ModuleList(), nn.ModuleList(), nn.ModuleDict()
        self.sizes: list[Size] = []
        self.channels = [config.width * 2**level for level in (1, 2, 3)]
        for level, (depth, heads) in enumerate(zip(config.depths, config.heads, strict=True)):
            width, stride = config.width * 2**level, PATCH * 2**level
            size = math.ceil(image_size[0] / stride), math.ceil(image_size[1] / stride)
            blocks = [Block(width, heads, config.window, size, shifted=index % 2 == 1) for index in range(depth)]
            self.blocks.append(nn.Sequential(*blocks))
            if level:
                self.merges.append(PatchMerging(width // 2, self.sizes[-1]))
                self.norms[str(level)] = nn.LayerNorm(width)
            self.sizes.append(size)

    def forward(self, images: Tensor) -> list[Tensor]:
        patches = self.patch_embed["projection"](images).permute(0, 2, 3, 1)
        tokens = self.blocks[0](self.patch_embed["norm"](patches.flatten(1, 2)))
        maps = []
        for level, width in enumerate(self.channels, start=1):
            tokens = self.blocks[level](self.merges[level - 1](tokens))
            maps.append(self.norms[str(level)](tokens).reshape(-1, *self.sizes[level], width).permute(0, 3, 1, 2))
        return maps
