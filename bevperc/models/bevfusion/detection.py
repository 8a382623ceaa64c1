"""The two detection heads. Each returns boxes, scores and labels for a fixed number of proposals.

A box is x, y, height, three sizes, two rotation values and any velocity, in its checkpoint's convention.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bevperc.models.bevfusion.config import BevFusionConfig
from bevperc.models.bevfusion.head_config import CenterHeadConfig, TransFusionConfig
from bevperc.models.layers.attention import Attention
from bevperc.models.layers.blocks import NormedLayer, conv_bn_relu
from bevperc.models.layers.half import FromGeometry, ToScores
from bevperc.models.layers.indices import divide

BRANCH_WIDTH = 64


def _fields(head: TransFusionConfig | CenterHeadConfig) -> dict[str, int]:
    return {"height": 1, "dim": 3, "rot": 2} | ({"vel": 2} if head.velocity else {})


class BoxGrid(nn.Module):
    """Turns a head's regressions, with centres in BEV cells, into metres."""

    cells: Tensor
    cell_size: Tensor
    corner: Tensor

    def __init__(self, config: BevFusionConfig) -> None:
        super().__init__()
        cells = torch.cartesian_prod(*map(torch.arange, config.bev_shape))
        assert config.detection
        cell_size = torch.tensor(config.detection.cell or config.bev_cell)
        corner = torch.tensor([config.range.x[0], config.range.y[0]])
        for name, value in (("cells", cells), ("cell_size", cell_size), ("corner", corner)):
            self.register_buffer(name, value.float(), persistent=False)

    def forward(self, centers: Tensor, fields: dict[str, Tensor]) -> Tensor:
        parts = [centers * self.cell_size + self.corner, fields["height"], fields["dim"].exp(), fields["rot"]]
        return torch.cat([*parts, fields["vel"]] if "vel" in fields else parts, dim=1)


class QueryDecoder(nn.Module):
    """One transformer layer. Values carry the position embedding too; the weights were trained that way."""

    def __init__(self, head: TransFusionConfig) -> None:
        super().__init__()
        width, hidden = head.width, head.ffn_width or 2 * head.width
        self.self_attn, self.multihead_attn = Attention(width, head.heads), Attention(width, head.heads)
        self.linear1, self.linear2 = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.norm1, self.norm2, self.norm3 = (nn.LayerNorm(width) for _ in range(3))
        self.self_posembed, self.cross_posembed = (
            FromGeometry(NormedLayer(nn.Linear(2, width)), nn.Linear(width, width)) for _ in range(2)
        )

    def forward(self, queries: Tensor, positions: Tensor, memory: Tensor) -> Tensor:
        embedding = self.self_posembed(positions)
        placed = queries + embedding
        queries = self.norm1(queries + self.self_attn(placed, placed, placed))
        queries = self.norm2(queries + self.multihead_attn(queries + embedding, memory, memory))
        return self.norm3(queries + self.linear2(self.linear1(queries).relu()))


class TransFusionHead(nn.Module):
    inner: Tensor
    exempt: Tensor
    cell_embedding: Tensor
    keep_fp32 = ("grid",)

    def __init__(self, config: BevFusionConfig, head: TransFusionConfig, inputs: int) -> None:
        super().__init__()
        width, classes = head.width, len(config.classes)
        self.proposals, self.grid = head.proposals, BoxGrid(config)
        self.shared_conv = nn.Conv2d(inputs, width, 3, padding=1)
        self.heatmap_head = ToScores(conv_bn_relu(width, width), nn.Conv2d(width, classes, 3, padding=1))
        self.class_encoding = nn.Linear(classes, width)
        self.query_decoder = QueryDecoder(head)
        self.branches = nn.ModuleDict(
            {
                name: nn.Sequential(NormedLayer(nn.Linear(width, BRANCH_WIDTH, bias=False)), nn.Linear(BRANCH_WIDTH, n))
                for name, n in {"center": 2, **_fields(head), "heatmap": classes}.items()
            }
        )
        inner = torch.zeros(config.bev_shape, dtype=torch.bool)
        self.window, margin = head.peak_window, head.peak_window // 2
        inner[margin:-margin, margin:-margin] = True
        exempt = torch.tensor([name in head.no_peak_test for name in config.classes]).view(-1, 1, 1)
        self.register_buffer("inner", inner, persistent=False)
        self.register_buffer("exempt", exempt, persistent=False)

    def fold(self) -> None:
        embedding = self.query_decoder.cross_posembed(self.grid.cells + 0.5)
        self.register_buffer("cell_embedding", embedding, persistent=False)

    def forward(self, bev: Tensor) -> dict[str, Tensor]:
        features = self.shared_conv(bev)
        heat = self.heatmap_head(features).sigmoid()
        is_peak = self.exempt | (
            self.inner & (heat == F.max_pool2d(heat, self.window, stride=1, padding=self.window // 2))
        )
        heat, best = (heat * is_peak).flatten().topk(self.proposals)
        labels, cells = divide(best, len(self.grid.cells))

        tokens = features.permute(0, 2, 3, 1).flatten(0, 2)
        encodings = self.class_encoding.weight.T + self.class_encoding.bias
        positions = self.grid.cells.index_select(0, cells) + 0.5
        queries = tokens.index_select(0, cells) + encodings.index_select(0, labels)
        queries = self.query_decoder(queries, positions, tokens + self.cell_embedding)

        fields = {name: branch(queries).float() for name, branch in self.branches.items()}
        scores = heat * fields["heatmap"].gather(1, labels[:, None])[:, 0].sigmoid()
        return {"boxes": self.grid(positions + fields["center"], fields), "scores": scores, "labels": labels}


class CenterHead(nn.Module):
    """Its proposals come task by task, each task's best first. `finish_boxes` suppresses the overlaps."""

    keep_fp32 = ("grid",)

    def __init__(self, config: BevFusionConfig, head: CenterHeadConfig, inputs: int) -> None:
        super().__init__()
        self.proposals, self.grid = head.proposals, BoxGrid(config)
        self.shared_conv = conv_bn_relu(inputs, head.width)

        def branch(outputs: int) -> nn.Module:
            hidden = conv_bn_relu(head.width, BRANCH_WIDTH)
            return nn.Sequential(hidden, nn.Conv2d(BRANCH_WIDTH, outputs, 3, padding=1))

        self.task_heads = nn.ModuleList(
            nn.ModuleDict(
                {name: branch(n) for name, n in {"reg": 2, **_fields(head), "heatmap": len(task.classes)}.items()}
            )
            for task in head.tasks
        )

    def forward(self, bev: Tensor) -> dict[str, Tensor]:
        features, area = self.shared_conv(bev), math.prod(bev.shape[2:])
        found, first_label = [], 0
        for task in self.task_heads:
            maps = {name: branch(features).float().reshape(-1, area) for name, branch in task.named_children()}
            heat = maps.pop("heatmap").sigmoid()
            scores, best = heat.flatten().topk(self.proposals)
            labels, cells = divide(best, area)
            fields = {name: values.index_select(1, cells).T for name, values in maps.items()}
            centers = self.grid.cells.index_select(0, cells) + fields["reg"]
            found.append({"boxes": self.grid(centers, fields), "scores": scores, "labels": labels + first_label})
            first_label += len(heat)
        return {name: torch.cat([task[name] for task in found]) for name in found[0]}
