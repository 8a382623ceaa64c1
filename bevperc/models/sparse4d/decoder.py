"""Sparse4D's second stage: from image features and the bank to boxes and the next bank."""

import torch
from torch import Tensor, nn

from bevperc.config import Sparse4DConfig
from bevperc.models.attention import Attention
from bevperc.models.base import RowSet, Stage
from bevperc.models.sparse4d import anchors
from bevperc.models.sparse4d.bank import Bank, bank_state
from bevperc.models.sparse4d.layers import Aggregation, AnchorEncoder, FeedForward, Refinement, score_head


def box_outputs(config: Sparse4DConfig) -> tuple[str, ...]:
    return ("boxes", "scores", "labels", *(("class_scores", "track_ids") if config.tracks else ()))


class AddedEmbedding(nn.Module):
    """v2's way into and out of attention: the anchor's embedding is added to the feature."""

    def key(self, feature: Tensor, embedding: Tensor) -> Tensor:
        return feature + embedding

    def value(self, feature: Tensor) -> Tensor:
        return feature

    def value_without_bank(self, feature: Tensor, query: Tensor) -> Tensor:
        return feature

    def output(self, feature: Tensor, query: Tensor, attended: Tensor) -> Tensor:
        return feature + attended


class JoinedEmbedding(nn.Module):
    """v3's way: the embedding is joined to the feature, so attention runs at twice the width."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.fc_before = nn.Linear(width, 2 * width, bias=False)
        self.fc_after = nn.Linear(2 * width, width, bias=False)

    def key(self, feature: Tensor, embedding: Tensor) -> Tensor:
        return torch.cat([feature, embedding], dim=1)

    def value(self, feature: Tensor) -> Tensor:
        return self.fc_before(feature)

    def value_without_bank(self, feature: Tensor, query: Tensor) -> Tensor:
        return query  # Here alone `fc_before` is skipped; the weights were trained that way.

    def output(self, feature: Tensor, query: Tensor, attended: Tensor) -> Tensor:
        return self.fc_after(query + attended)


class Layer(nn.Module):
    """Looks at the images and refines the anchors. This is all that the first layer does."""

    def __init__(self, config: Sparse4DConfig) -> None:
        super().__init__()
        self.aggregation = Aggregation(config)
        self.ffn = FeedForward(config.width)
        self.ffn_norm = nn.LayerNorm(config.width)
        self.refinement = Refinement(config.width)

    def forward(
        self, feature: Tensor, anchor: Tensor, embedding: Tensor, pyramid: Tensor, projections: Tensor, interval: Tensor
    ) -> tuple[Tensor, Tensor]:
        feature = self.ffn_norm(self.ffn(self.aggregation(feature, anchor, embedding, pyramid, projections)))
        return feature, self.refinement(feature, anchor, embedding, interval)


class TemporalLayer(Layer):
    """A later layer, whose instances first attend to the bank and to each other."""

    def __init__(self, config: Sparse4DConfig) -> None:
        super().__init__(config)
        width = config.width * (2 if config.version == 3 else 1)
        self.bank_attention = Attention(width, config.heads)
        self.self_attention = Attention(width, config.heads)
        self.attention_norm = nn.LayerNorm(config.width)

    def attend(
        self, feature: Tensor, embedding: Tensor, bank: Bank, bank_values: Tensor, way: AddedEmbedding | JoinedEmbedding
    ) -> Tensor:
        # The bank's instances fill the first slots, so those slots' embeddings serve as its own.
        query = way.key(feature, embedding)
        keys = way.key(bank.memory(bank.features, feature), embedding)
        values = bank.memory(bank_values, way.value_without_bank(feature, query))
        feature = way.output(feature, query, self.bank_attention(query, keys, values, bank.padding_bias(len(keys))))

        query = way.key(feature, embedding)
        feature = way.output(feature, query, self.self_attention(query, query, way.value(feature)))
        return self.attention_norm(feature)


class Decoder(Stage):
    first_embedding: Tensor
    exact = ("anchor",)

    def __init__(self, config: Sparse4DConfig) -> None:
        super().__init__()
        self.config = config
        self.tracks = config.tracks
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
        self.embedding_way = JoinedEmbedding(width) if config.version == 3 else AddedEmbedding()
        self.layers = nn.ModuleList([Layer(config), *(TemporalLayer(config) for _ in range(config.layers - 1))])
        self.first_classes = score_head(width, classes)
        self.last_classes = score_head(width, classes)
        if self.tracks:
            self.quality = score_head(width, 2)

    def fold(self) -> None:
        self.register_buffer("first_embedding", self.anchor_encoder(self.anchor), persistent=False)

    def forward(
        self,
        pyramid: Tensor,
        projections: Tensor,
        seconds: Tensor,
        previous_to_current: Tensor,
        bank_filled: Tensor,
        bank_features: Tensor,
        bank_anchors: Tensor,
        bank_confidences: Tensor,
        *tracking: Tensor,
    ) -> tuple[Tensor, ...]:
        # v3 swaps sine and cosine on every frame; the weights were trained that way.
        carried = anchors.carry_forward(bank_anchors, seconds, previous_to_current, swap_yaw=self.tracks)
        bank_features = bank_features.to(pyramid.dtype)
        bank = Bank(bank_filled, bank_features, carried, bank_confidences)
        bank_values = self.embedding_way.value(bank_features)
        scene = pyramid, projections, torch.where(seconds == 0, self.config.default_interval, seconds)

        first, *later = self.layers
        feature, anchor = first(self.instance_feature, self.anchor, self.first_embedding, *scene)
        feature, anchor = bank.merge(feature, anchor, self.first_classes(feature).float().amax(1))
        for layer in later:
            assert isinstance(layer, TemporalLayer)
            embedding = self.anchor_encoder(anchor)
            feature = layer.attend(feature, embedding, bank, bank_values, self.embedding_way)
            feature, anchor = layer(feature, anchor, embedding, *scene)

        logits = self.last_classes(feature).float()
        confidence = logits.amax(1).sigmoid()
        kept_confidences, kept = bank.keep(confidence, self.config.confidence_decay)
        next_bank = feature.index_select(0, kept).float(), anchor.index_select(0, kept), kept_confidences

        if not self.tracks:  # An instance can give a box under several labels.
            scores, pairs = logits.sigmoid().flatten().topk(self.config.boxes)
            classes = logits.shape[1]
            boxes = anchors.to_boxes(anchor.index_select(0, pairs // classes))
            return boxes, scores, pairs % classes, *next_bank

        bank_ids, counter = tracking
        ids, counter = bank.identify(bank_ids, counter, len(anchor))
        class_scores, best = confidence.topk(self.config.boxes)
        centerness = self.quality((feature + embedding).index_select(0, best))[:, 0].float().sigmoid()
        boxes, labels = anchors.to_boxes(anchor.index_select(0, best)), logits.index_select(0, best).argmax(1)
        found = boxes, class_scores * centerness, labels, class_scores, ids.index_select(0, best)
        return *found, *next_bank, ids.index_select(0, kept), counter
