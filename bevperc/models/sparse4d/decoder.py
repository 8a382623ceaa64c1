"""Sparse4D's second stage: from image features and the bank to boxes and the next bank."""

from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor, nn

from bevperc.models.base import RowSet, Stage
from bevperc.models.layers.attention import Attention
from bevperc.models.layers.indices import divide
from bevperc.models.sparse4d import anchors
from bevperc.models.sparse4d.attention import AddedAttention, JoinedAttention, Widening
from bevperc.models.sparse4d.bank import Bank, bank_state
from bevperc.models.sparse4d.config import Sparse4DConfig
from bevperc.models.sparse4d.layers import (
    Aggregation,
    AnchorEncoder,
    CameraLogits,
    FeedForward,
    Refinement,
    Views,
    score_head,
)
from bevperc_plugins import find_top_rows


def box_outputs(config: Sparse4DConfig) -> tuple[str, ...]:
    return ("boxes", "scores", "labels", *(("class_scores", "track_ids") if config.tracks else ()))


class Layer(nn.Module):
    """Looks at the images and refines the anchors. This is all that the first layer does."""

    def __init__(self, config: Sparse4DConfig) -> None:
        super().__init__()
        self.aggregation = Aggregation(config)
        self.ffn = FeedForward(config.width)
        self.ffn_norm = nn.LayerNorm(config.width)
        self.refinement = Refinement(config.width)

    def forward(
        self,
        feature: Tensor,
        anchor: Tensor,
        embedding: Tensor,
        aim: tuple[Tensor, Tensor],
        views: Views,
        interval: Tensor,
    ) -> tuple[Tensor, Tensor]:
        feature = self.ffn_norm(self.ffn(self.aggregation(feature, aim, views)))
        return feature, self.refinement(feature, anchor, embedding, interval)


class TemporalLayer(Layer):
    """A later layer, whose instances first attend to the bank and to each other."""

    attention: AddedAttention | JoinedAttention
    folded_away = ("bank_attention", "self_attention")

    def __init__(self, config: Sparse4DConfig) -> None:
        super().__init__(config)
        width = config.width * (2 if config.version == 3 else 1)
        self.bank_attention = Attention(width, config.heads)
        self.self_attention = Attention(width, config.heads)
        self.attention_norm = nn.LayerNorm(config.width)

    def fold_attention(self, widening: Widening | None) -> None:
        both = self.bank_attention, self.self_attention
        self.attention = JoinedAttention(*both, widening) if widening else AddedAttention(*both)


class Decoder(Stage):
    first_embedding: Tensor
    first_points: Tensor
    first_logits: Tensor
    pixels_to_unit: Tensor
    keep_fp32 = ("anchor", "first_points", "pixels_to_unit")

    def __init__(self, config: Sparse4DConfig) -> None:
        super().__init__()
        self.config = config
        state = bank_state(config)
        self.inputs = ("features", "projections", "seconds", "previous_to_current", "bank_filled", *state)
        self.outputs = (*box_outputs(config), *(entry.output for entry in state.values()))
        bank_rows = tuple(entry.output for name, entry in state.items() if name.startswith("bank_"))
        self.row_sets = (
            RowSet("boxes", box_outputs(config), ids={"track_ids": "bank_ids"}),
            RowSet("bank", bank_rows, ids={"next_bank_ids": "bank_ids"}),
        )

        width, classes = config.width, len(config.classes)
        self.anchor = nn.Parameter(anchors.random_anchors(config.instances))
        self.instance_feature = nn.Parameter(torch.randn(config.instances, width))
        self.anchor_encoder = AnchorEncoder(config)
        self.widening = Widening(width) if config.version == 3 else None
        self.layers = nn.ModuleList([Layer(config), *(TemporalLayer(config) for _ in range(config.layers - 1))])
        self.first_classes = score_head(width, classes)
        self.last_classes = score_head(width, classes)
        if config.tracks:
            self.quality = score_head(width, 2)
        rows, columns = config.images.input_size
        self.register_buffer("pixels_to_unit", 1 / torch.tensor([[columns], [rows], [1]]), persistent=False)

    def fold(self) -> None:
        first, *later = cast(Iterable[TemporalLayer], self.layers)
        self.camera_logits = CameraLogits([layer.aggregation for layer in (first, *later)])
        for layer in later:
            layer.fold_attention(self.widening)
        # The first layer's instances are learnt, so where they look is known before any frame.
        embedding = self.anchor_encoder(self.anchor)
        points, logits = first.aggregation.aim(self.instance_feature, self.anchor, embedding)
        for name, value in {"first_embedding": embedding, "first_points": points, "first_logits": logits}.items():
            self.register_buffer(name, value, persistent=False)

    def forward(
        self,
        *,
        features: Tensor,
        projections: Tensor,
        seconds: Tensor,
        previous_to_current: Tensor,
        bank_filled: Tensor,
        bank_features: Tensor,
        bank_anchors: Tensor,
        bank_confidences: Tensor,
        **tracking: Tensor,
    ) -> dict[str, Tensor]:
        config = self.config
        # v3 swaps sine and cosine on every frame; the weights were trained that way.
        carried = anchors.carry_forward(bank_anchors, seconds, previous_to_current, swap_yaw=config.version == 3)
        bank_features = bank_features.to(features.dtype)
        bank = Bank(bank_filled, bank_features, carried, bank_confidences)
        bank_values = self.widening.fc_before(bank_features) if self.widening else bank_features
        interval = torch.where(seconds == 0, config.default_interval, seconds)
        views = self._views(features, projections)

        first, *later = self.layers
        aim = self.first_points, self.first_logits
        feature, anchor = first(self.instance_feature, self.anchor, self.first_embedding, aim, views[0], interval)
        feature, anchor = bank.merge(feature, anchor, self.first_classes(feature).float().amax(1))
        for layer, own_views in zip(later, views[1:], strict=True):
            assert isinstance(layer, TemporalLayer)
            embedding = self.anchor_encoder(anchor)
            feature = layer.attention_norm(layer.attention(feature, embedding, bank, bank_values))
            aim = layer.aggregation.aim(feature, anchor, embedding)
            feature, anchor = layer(feature, anchor, embedding, aim, own_views, interval)

        logits = self.last_classes(feature).float()
        confidence = logits.amax(1).sigmoid()
        kept_confidences, kept = bank.keep(confidence, config.confidence_decay)
        outputs = {
            "next_bank_features": feature.index_select(0, kept).float(),
            "next_bank_anchors": anchor.index_select(0, kept),
            "next_bank_confidences": kept_confidences,
        }
        if not config.tracks:  # An instance can give a box under several labels.
            scores, pairs = logits.sigmoid().flatten().topk(config.boxes)
            best, labels = divide(pairs, len(config.classes))
            return outputs | {
                "boxes": anchors.to_boxes(anchor.index_select(0, best)),
                "scores": scores,
                "labels": labels,
            }

        ids, counter = bank.identify(tracking["bank_ids"], tracking["id_counter"], len(anchor))
        best = find_top_rows(confidence, config.boxes)
        class_scores = confidence.index_select(0, best)
        centerness = self.quality((feature + embedding).index_select(0, best))[:, 0].float().sigmoid()
        return outputs | {
            "boxes": anchors.to_boxes(anchor.index_select(0, best)),
            "scores": class_scores * centerness,
            "labels": logits.index_select(0, best).argmax(1),
            "class_scores": class_scores,
            "track_ids": ids.index_select(0, best),
            "next_bank_ids": ids.index_select(0, kept),
            "next_id_counter": counter,
        }

    def _views(self, features: Tensor, projections: Tensor) -> list[Views]:
        """What each layer knows of the cameras. A masked one has a projection of zeros, which sees nothing."""
        is_live = projections.flatten(1).abs().amax(1, keepdim=True) > 0
        share = (is_live.float().sum(0) / (self.config.trained_cameras or len(projections))).to(features.dtype)
        to_unit, logits = projections * self.pixels_to_unit, self.camera_logits(projections, is_live)
        return [Views(features, to_unit, logits[index], share) for index in range(len(self.layers))]
