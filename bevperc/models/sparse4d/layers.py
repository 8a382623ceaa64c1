"""The parts of a Sparse4D decoder layer. Every tensor has one row per instance unless it says otherwise."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor, nn

from bevperc.models.sparse4d import anchors
from bevperc.models.sparse4d.config import Sparse4DConfig
from bevperc.models.sparse4d.image_encoder import FIRST_STRIDE, LEVELS
from bevperc.models.sparse4d.products import BatchedMlps, JoinedLinears
from bevperc_plugins import deformable_aggregate

MASKED = -1e4  # A logit whose share of a softmax is exactly zero.


def mlp(inputs: int, width: int, rounds: int, linears_per_round: int = 1) -> nn.Sequential:
    layers = nn.Sequential()
    for _ in range(rounds):
        for _ in range(linears_per_round):
            layers.extend([nn.Linear(inputs, width), nn.ReLU()])
            inputs = width
        layers.append(nn.LayerNorm(width))
    return layers


def score_head(width: int, outputs: int) -> nn.Sequential:
    return mlp(width, width, rounds=2).append(nn.Linear(width, outputs))


class AnchorEncoder(nn.Module):
    """Embeds each part of an anchor apart. v3 joins the four embeddings; v2 mixes their sum."""

    folded_away = ("pos_fc", "size_fc", "yaw_fc", "vel_fc")

    def __init__(self, config: Sparse4DConfig) -> None:
        super().__init__()
        width, joined = config.width, config.version == 3
        widths = [width // 2, width // 8, width // 8, width // 4] if joined else [width] * 4
        self.pos_fc, self.size_fc, self.yaw_fc, self.vel_fc = (
            mlp(inputs, outputs, rounds=4 if joined else 2)
            for inputs, outputs in zip(anchors.PARTS, widths, strict=True)
        )
        self.output_fc = None if joined else mlp(width, width, rounds=2)

    def fold(self) -> None:
        stacks = self.pos_fc, self.size_fc, self.yaw_fc, self.vel_fc
        self.parts = BatchedMlps(stacks, [0, *accumulate(anchors.PARTS[:-1])], anchors.LENGTH)

    def forward(self, anchor: Tensor) -> Tensor:
        parts = self.parts(anchor)
        if self.output_fc is None:
            return torch.cat([parts[index, :, :width] for index, width in enumerate(self.parts.widths)], dim=1)
        return self.output_fc(parts.sum(0))


class Views(NamedTuple):
    """What one layer knows of the cameras."""

    pyramid: Tensor
    projections: Tensor  # Onto an image that spans 0 to 1.
    logits: Tensor
    live_share: Tensor  # The cameras that are not masked, as a share of those that training had.


class Aggregation(nn.Module):
    """Gathers image features from key points around each anchor."""

    fix_scale: Tensor
    keep_fp32 = ("fix_scale",)
    folded_away = ("camera_encoder",)  # Into `CameraLogits`.

    def __init__(self, config: Sparse4DConfig) -> None:
        super().__init__()
        self.register_buffer("fix_scale", torch.tensor(config.key_points.fixed, dtype=torch.float32))
        self.logit_shape = LEVELS, len(config.key_points.fixed) + config.key_points.learned, config.groups
        self.learnable_fc = nn.Linear(config.width, config.key_points.learned * 3)
        self.camera_encoder = mlp(12, config.width, rounds=2)
        self.weights_fc = nn.Linear(config.width, math.prod(self.logit_shape))
        self.output_proj = nn.Linear(config.width, config.width)
        height, width = config.images.input_size
        self.first_level = {"height": math.ceil(height / FIRST_STRIDE), "width": math.ceil(width / FIRST_STRIDE)}

    def aim(self, feature: Tensor, anchor: Tensor, embedding: Tensor) -> tuple[Tensor, Tensor]:
        """Each instance's key points, and its part of their logits."""
        learned = self.learnable_fc(feature).float().sigmoid().view(len(anchor), -1, 3) - 0.5
        offsets = torch.cat([self.fix_scale.expand(len(anchor), -1, -1), learned], dim=1)
        return anchors.key_points(anchor, offsets), self.weights_fc(feature + embedding).view(-1, *self.logit_shape)

    def forward(self, feature: Tensor, aim: tuple[Tensor, Tensor], views: Views) -> Tensor:
        points, instance_logits = aim
        camera_logits = views.logits.view(-1, *self.logit_shape)
        sampled = deformable_aggregate(
            views.pyramid, points, views.projections, instance_logits, camera_logits, **self.first_level
        )
        # The softmax spans the live cameras alone. In training, the others took their share of it too.
        return torch.cat([self.output_proj(sampled * views.live_share), feature], dim=1)


class CameraLogits(nn.Module):
    """The cameras' part of every layer's logits: `[layers, cameras, logits]`.

    Upstream applies `weights_fc` to instance plus camera. It is linear, so each is multiplied once, not once per pair.
    """

    weights: Tensor

    def __init__(self, aggregations: Sequence[Aggregation]) -> None:
        super().__init__()
        self.encoders = BatchedMlps([each.camera_encoder for each in aggregations], [0] * len(aggregations), 12)
        weights = torch.stack([each.weights_fc.weight.T for each in aggregations])
        self.register_buffer("weights", weights, persistent=False)

    def forward(self, projections: Tensor, is_live: Tensor) -> Tensor:
        logits = self.encoders(projections.flatten(1)) @ self.weights
        return logits.where(is_live, MASKED)


class FeedForward(nn.Module):
    """Halves the width again after the aggregation."""

    folded_away = ("expand", "identity_fc")

    def __init__(self, width: int) -> None:
        super().__init__()
        self.pre_norm = nn.LayerNorm(2 * width)
        self.expand = nn.Linear(2 * width, 4 * width)
        self.contract = nn.Linear(4 * width, width)
        self.identity_fc = nn.Linear(2 * width, width)

    def fold(self) -> None:
        self.expand_skip = JoinedLinears(*((each.weight, each.bias) for each in (self.expand, self.identity_fc)))

    def forward(self, x: Tensor) -> Tensor:
        hidden, skip = self.expand_skip(self.pre_norm(x))
        return skip + self.contract(hidden.relu())


class Refinement(nn.Module):
    keep_fp32 = ("scale",)

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = mlp(width, width, rounds=2, linears_per_round=2).append(nn.Linear(width, anchors.LENGTH))
        # Untrained, a carried box would drift without end, and its size would soon overflow.
        self.scale = nn.Parameter(torch.tensor([0.2, 0.2, 0.02, 0, 0, 0, 0.05, 0.05, 0.01, 0.01, 0]))

    def forward(self, feature: Tensor, anchor: Tensor, embedding: Tensor, interval: Tensor) -> Tensor:
        box, displacement = (self.layers(feature + embedding).float() * self.scale).split([8, 3], dim=1)
        return anchor + torch.cat([box, displacement / interval], dim=1)
