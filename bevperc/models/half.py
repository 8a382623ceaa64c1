"""fp16 for features, while geometry, time and scores stay fp32.

A module lists in `exact` the children and tensors that keep fp32, and its `forward` casts between the two.
In an fp32 model those casts do nothing.
"""

from collections.abc import Iterator
from typing import cast

import torch
from torch import Tensor, nn

from bevperc.models.base import Stage


class FromGeometry(nn.Sequential):
    """Layers whose input is metres or pixels, which fp16 would blur or overflow. The first three keep fp32."""

    exact = ("0", "1", "2")

    def forward(self, x: Tensor) -> Tensor:
        for index, layer in enumerate(self):
            x = layer(x.to(cast(Tensor, layer.weight).dtype) if index == len(self.exact) else x)
        return x


class ToScores(nn.Sequential):
    """Two layers, of which the last keeps fp32: rounding would make neighbours' scores tie, and both be peaks."""

    exact = ("1",)

    def forward(self, x: Tensor) -> Tensor:
        return self[1](self[0](x).float())


def feature_modules(module: nn.Module) -> Iterator[nn.Module]:
    """The module and all those within it, except what any of them calls `exact`."""
    yield module
    for name, child in module.named_children():
        if name not in getattr(module, "exact", ()):
            yield from feature_modules(child)


def feature_tensors(module: nn.Module) -> list[tuple[str, Tensor]]:
    """The module's own fp32 tensors, except those that it calls `exact`."""
    own = *module.named_parameters(recurse=False), *module.named_buffers(recurse=False)
    exact = getattr(module, "exact", ())
    return [(name, tensor) for name, tensor in own if tensor.dtype == torch.float32 and name not in exact]


def halve(stage: Stage) -> None:
    stage.dtype = torch.float16
    for module in feature_modules(stage):
        for name, tensor in feature_tensors(module):
            half = tensor.half()
            setattr(module, name, nn.Parameter(half, requires_grad=False) if isinstance(tensor, nn.Parameter) else half)
