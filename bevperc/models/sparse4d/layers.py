"""The parts of a Sparse4D decoder layer. Every tensor has one row per instance unless it says otherwise."""

import math

import torch
from torch import Tensor, nn

from bevperc.config import Sparse4DConfig
from bevperc.models.half import FromGeometry
from bevperc.models.sparse4d import anchors
from bevperc.models.sparse4d.image_encoder import FIRST_STRIDE, LEVELS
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

    def __init__(self, config: Sparse4DConfig) -> None:
        super().__init__()
        width, joined = config.width, config.version == 3
        widths = [width // 2, width // 8, width // 8, width // 4] if joined else [width] * 4
        self.pos_fc, self.size_fc, self.yaw_fc, self.vel_fc = (
            FromGeometry(*mlp(inputs, outputs, rounds=4 if joined else 2))
            for inputs, outputs in zip(anchors.PARTS, widths, strict=True)
        )
        self.output_fc = None if joined else mlp(width, width, rounds=2)

    def forward(self, anchor: Tensor) -> Tensor:
        center, size, yaw, velocity = anchor.split(anchors.PARTS, dim=1)
        parts = [self.pos_fc(center), self.size_fc(size), self.yaw_fc(yaw), self.vel_fc(velocity)]
        if self.output_fc is None:
            return torch.cat(parts, dim=1)
        return self.output_fc(parts[0] + parts[1] + parts[2] + parts[3])


class Aggregation(nn.Module):
    """Gathers image features from key points around each anchor."""

    fix_scale: Tensor
    pixels_to_unit: Tensor
    exact = ("fix_scale", "pixels_to_unit")

    def __init__(self, config: Sparse4DConfig) -> None:
        super().__init__()
        self.register_buffer("fix_scale", torch.tensor(config.key_points.fixed, dtype=torch.float32))
        self.logit_shape = LEVELS, len(config.key_points.fixed) + config.key_points.learned, config.groups
        self.learnable_fc = nn.Linear(config.width, config.key_points.learned * 3)
        self.camera_encoder = FromGeometry(*mlp(12, config.width, rounds=2))
        self.weights_fc = nn.Linear(config.width, math.prod(self.logit_shape))
        self.output_proj = nn.Linear(config.width, config.width)
        height, width = config.images.input_size
        self.first_level = {"height": math.ceil(height / FIRST_STRIDE), "width": math.ceil(width / FIRST_STRIDE)}
        self.register_buffer("pixels_to_unit", 1 / torch.tensor([[width], [height], [1]]), persistent=False)

    def forward(
        self, feature: Tensor, anchor: Tensor, embedding: Tensor, pyramid: Tensor, projections: Tensor
    ) -> Tensor:
        learned = self.learnable_fc(feature).float().sigmoid().view(len(anchor), -1, 3) - 0.5
        offsets = torch.cat([self.fix_scale.expand(len(anchor), -1, -1), learned], dim=1)
        # `weights_fc` of instance plus camera is linear, so each is multiplied once, not once per pair.
        instance_logits = self.weights_fc(feature + embedding)
        camera_logits = self.camera_encoder(projections.flatten(1)) @ self.weights_fc.weight.T
        # A masked camera's projection is zero, so it sees nothing. Nor may it take weight from the others.
        camera_logits = camera_logits.where(projections.flatten(1).abs().amax(1, keepdim=True) > 0, MASKED)
        sampled = deformable_aggregate(
            pyramid,
            anchors.key_points(anchor, offsets),
            projections * self.pixels_to_unit,
            instance_logits.view(-1, *self.logit_shape),
            camera_logits.view(-1, *self.logit_shape),
            **self.first_level,
        )
        return torch.cat([self.output_proj(sampled), feature], dim=1)


class FeedForward(nn.Module):
    """Halves the width again after the aggregation."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.pre_norm = nn.LayerNorm(2 * width)
        self.expand = nn.Linear(2 * width, 4 * width)
        self.contract = nn.Linear(4 * width, width)
        self.identity_fc = nn.Linear(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.pre_norm(x)
        return self.identity_fc(x) + self.contract(self.expand(x).relu())


class Refinement(nn.Module):
    exact = ("scale",)

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = mlp(width, width, rounds=2, linears_per_round=2).append(nn.Linear(width, anchors.LENGTH))
        # Untrained, a carried box would drift without end, and its size would soon overflow.
        self.scale = nn.Parameter(torch.tensor([0.2, 0.2, 0.02, 0, 0, 0, 0.05, 0.05, 0.01, 0.01, 0]))

    def forward(self, feature: Tensor, anchor: Tensor, embedding: Tensor, interval: Tensor) -> Tensor:
        box, displacement = (self.layers(feature + embedding).float() * self.scale).split([8, 3], dim=1)
        return anchor + torch.cat([box, displacement / interval], dim=1)
