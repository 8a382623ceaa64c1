"""The instance bank: last frame's best instances, as explicit tensors."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from bevperc.models.base import State
from bevperc.models.sparse4d import anchors
from bevperc.models.sparse4d.config import Sparse4DConfig
from bevperc.tensors import TensorSpec
from bevperc_plugins import find_top_rows


def bank_state(config: Sparse4DConfig) -> dict[str, State]:
    size = config.bank_size
    specs = {
        "bank_features": TensorSpec("float32", (size, config.width)),
        "bank_anchors": TensorSpec("float32", (size, anchors.LENGTH)),
        "bank_confidences": TensorSpec("float32", (size,)),
    }
    if config.tracks:
        specs |= {"bank_ids": TensorSpec("int64", (size,)), "id_counter": TensorSpec("int64", (1,))}
    return {name: State(spec, f"next_{name}", name == "id_counter") for name, spec in specs.items()}


class Bank(NamedTuple):
    """An empty bank is all zeros, with `filled` false. Both cases run the same graph."""

    filled: Tensor
    features: Tensor
    anchors: Tensor
    confidences: Tensor

    def merge(self, feature: Tensor, anchor: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """The bank's instances, then as many of the best new ones as fit."""
        best = find_top_rows(scores, len(scores) - len(self.features))
        return (
            torch.where(self.filled, torch.cat([self.features, feature.index_select(0, best)]), feature),
            torch.where(self.filled, torch.cat([self.anchors, anchor.index_select(0, best)]), anchor),
        )

    def memory(self, stored: Tensor, current: Tensor) -> Tensor:
        """Rows to attend to: the bank's `stored`, padded, or if it is empty the frame's `current`."""
        return torch.where(self.filled, F.pad(stored, (0, 0, 0, len(current) - len(stored))), current)

    def padding_bias(self, instances: int) -> Tensor:
        """The attention bias that hides `memory`'s padding."""
        is_padding = torch.arange(instances, device=self.filled.device) >= len(self.features)
        return torch.where(self.filled & is_padding, -torch.inf, 0.0)[None]

    def keep(self, confidence: Tensor, decay: float) -> tuple[Tensor, Tensor]:
        """The confidences and slots of the instances that make the next bank."""
        remembered = F.pad(self.confidences * decay, (0, len(confidence) - len(self.confidences)))
        confidence = confidence.maximum(remembered)
        slots = find_top_rows(confidence, len(self.confidences))
        return confidence.index_select(0, slots), slots

    def identify(self, bank_ids: Tensor, counter: Tensor, instances: int) -> tuple[Tensor, Tensor]:
        """Each slot's id, and the next counter. Slots that the bank did not fill count on from `counter`."""
        new = counter + torch.arange(instances, device=counter.device)
        ids = torch.where(self.filled, torch.cat([bank_ids, new[: instances - len(bank_ids)]]), new)
        return ids, ids[-1:] + 1
