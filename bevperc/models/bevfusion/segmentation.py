"""The two map heads. Each returns independent probabilities, `[class, x, y]`."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bevperc.models.bevfusion.config import BevFusionConfig
from bevperc.models.bevfusion.head_config import MapConfig
from bevperc.models.layers.blocks import conv_bn_relu

DILATIONS = (6, 12, 18)
ATTENTION_REDUCTION = 16


class GridTransform(nn.Module):
    """Samples the BEV map bilinearly at the map's cell centres, with zeros outside it.

    It is one matrix product for each axis, since some TensorRT versions miscompile GridSample.
    """

    along_x: Tensor
    along_y: Tensor

    def __init__(self, config: BevFusionConfig, head: MapConfig) -> None:
        super().__init__()
        for axis, name in enumerate(("along_x", "along_y")):
            (low, high), cells = config.range.spans[axis], config.bev_shape[axis]
            metres = (head.x, head.y)[axis][0] + (torch.arange(head.shape[axis]).double() + 0.5) * head.cell
            position = (metres - low) / (high - low) * cells - 0.5
            shares = (1 - (position[:, None] - torch.arange(cells)).abs()).clamp(min=0)
            self.register_buffer(name, shares.float(), persistent=False)

    def forward(self, bev: Tensor) -> Tensor:
        return self.along_x @ (bev @ self.along_y.T)


def _global_mean(bev: Tensor) -> Tensor:
    return bev.float().mean((2, 3), keepdim=True).to(bev.dtype)  # An fp16 sum of a whole map could overflow.


class ConvMapHead(nn.Module):
    def __init__(self, config: BevFusionConfig, head: MapConfig, inputs: int) -> None:
        super().__init__()
        self.transform = GridTransform(config, head)
        hidden = conv_bn_relu(inputs, inputs), conv_bn_relu(inputs, inputs)
        self.classifier = nn.Sequential(*hidden, nn.Conv2d(inputs, len(head.classes), 1))

    def forward(self, bev: Tensor) -> Tensor:
        return self.classifier(self.transform(bev))[0].float().sigmoid()


class AsppMapHead(nn.Module):
    """Context at several scales, attention, a decoder, and a classifier of its own for each class."""

    def __init__(self, config: BevFusionConfig, head: MapConfig, inputs: int) -> None:
        super().__init__()
        width, last = head.widths[0], head.widths[-1]
        dilated = (conv_bn_relu(inputs, width, dilation=dilation) for dilation in DILATIONS)
        self.branches = nn.ModuleList([conv_bn_relu(inputs, width, 1), *dilated])
        self.pooled = conv_bn_relu(inputs, width, 1)
        self.project = conv_bn_relu((len(self.branches) + 1) * width, width, 1)
        narrow = max(width // ATTENTION_REDUCTION, 1)
        self.channel_attention = nn.Sequential(nn.Conv2d(width, narrow, 1), nn.ReLU(), nn.Conv2d(narrow, width, 1))
        self.spatial_attention = nn.Conv2d(2, 1, 7, padding=3)
        steps = zip((width, *head.widths), head.widths, strict=False)
        self.decoder = nn.Sequential(*(conv_bn_relu(*step) for step in steps))
        self.transform = GridTransform(config, head)
        hidden = max(last // 2, 1)
        self.classifiers = nn.ModuleList(
            nn.Sequential(conv_bn_relu(last, hidden), nn.Conv2d(hidden, 1, 1)) for _ in head.classes
        )

    def forward(self, bev: Tensor) -> Tensor:
        # This is `project` of the joined branches, taken a branch at a time. Joined, they would fill gigabytes.
        conv = self.project.conv
        *weights, pooled_weight = conv.get_parameter("weight").chunk(len(self.branches) + 1, dim=1)
        x = F.conv2d(self.pooled(_global_mean(bev)), pooled_weight, conv.get_parameter("bias"))
        for branch, weight in zip(self.branches, weights, strict=True):
            x = F.conv2d(branch(bev), weight) + x
        x = x.relu()
        x = x * self.channel_attention(_global_mean(x)).sigmoid()
        x = x * self.spatial_attention(torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], dim=1)).sigmoid()
        x = self.transform(self.decoder(x))
        return torch.cat([classifier(x) for classifier in self.classifiers], dim=1)[0].float().sigmoid()
