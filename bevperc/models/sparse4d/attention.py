"""How a layer's instances attend to the bank and then to each other, with their projections joined where they can be.

The bank's instances fill the first slots, so those slots' embeddings serve as the bank's own.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bevperc.models.layers.attention import Attention
from bevperc.models.sparse4d.bank import Bank
from bevperc.models.sparse4d.products import JoinedLinears
from bevperc_plugins import attend


class AddedAttention(nn.Module):
    """v2's: an anchor's embedding is added to its feature, for the queries and keys."""

    def __init__(self, to_bank: Attention, to_peers: Attention) -> None:
        super().__init__()
        self.heads = to_bank.heads
        self.bank_query, self.bank_key, self.bank_value = map(JoinedLinears, to_bank.projections())
        query, key, value = to_peers.projections()
        self.peer_query_key, self.peer_value = JoinedLinears(query, key), JoinedLinears(value)
        self.bank_output, self.peer_output = (
            JoinedLinears((each.out_proj.weight, each.out_proj.bias)) for each in (to_bank, to_peers)
        )

    def forward(self, feature: Tensor, embedding: Tensor, bank: Bank, bank_values: Tensor) -> Tensor:
        memory = bank.memory(bank_values, feature)
        qkv = *self.bank_query(feature + embedding), *self.bank_key(memory + embedding), *self.bank_value(memory)
        bias = bank.padding_bias(len(feature)).to(feature.dtype)
        feature = feature + self.bank_output(attend(*qkv, bias, self.heads))[0]

        qkv = *self.peer_query_key(feature + embedding), *self.peer_value(feature)
        return feature + self.peer_output(attend(*qkv, None, self.heads))[0]


class Widening(nn.Module):
    """v3's way into and out of attention, which all its layers share."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.fc_before = nn.Linear(width, 2 * width, bias=False)
        self.fc_after = nn.Linear(2 * width, width, bias=False)


class JoinedAttention(nn.Module):
    """v3's: the embedding is joined to the feature, so attention runs at twice the width.

    Upstream then computes `fc_after(query + out_proj(attended))`. That is a skip, which joins the query's projection,
    plus one product of the attended values.
    """

    bank_output: Tensor
    peer_output: Tensor

    def __init__(self, to_bank: Attention, to_peers: Attention, widening: Widening) -> None:
        super().__init__()
        self.heads = to_bank.heads
        before, after = widening.fc_before.weight, widening.fc_after.weight

        query, key, value = to_bank.projections()
        self.bank_query_skip = JoinedLinears(query, (after, after @ to_bank.out_proj.bias))
        self.bank_key, self.bank_value = JoinedLinears(key), JoinedLinears(value)
        self.register_buffer("bank_output", after @ to_bank.out_proj.weight, persistent=False)

        query, key, (value_weight, value_bias) = to_peers.projections()
        value = F.pad(value_weight @ before, (0, before.shape[1])), value_bias  # It reads the feature's half alone.
        self.peer_qkv_skip = JoinedLinears(query, key, value, (after, after @ to_peers.out_proj.bias))
        self.register_buffer("peer_output", after @ to_peers.out_proj.weight, persistent=False)

    def forward(self, feature: Tensor, embedding: Tensor, bank: Bank, bank_values: Tensor) -> Tensor:
        joined = torch.cat([feature, embedding], dim=1)
        q, skip = self.bank_query_skip(joined)
        (k,) = self.bank_key(torch.cat([bank.memory(bank.features, feature), embedding], dim=1))
        # With an empty bank the values skip `fc_before`; the weights were trained that way.
        (v,) = self.bank_value(bank.memory(bank_values, joined))
        bias = bank.padding_bias(len(feature)).to(feature.dtype)
        feature = skip + F.linear(attend(q, k, v, bias, self.heads), self.bank_output)

        q, k, v, skip = self.peer_qkv_skip(torch.cat([feature, embedding], dim=1))
        return skip + F.linear(attend(q, k, v, None, self.heads), self.peer_output)
