"""fp16 for features, while geometry, time and scores stay fp32.

A module lists in `keep_fp32` the children and tensors that keep fp32, and its `forward` casts between the two.
In an fp32 model those casts do nothing.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from bevperc.models.base import Stage


class FromGeometry(nn.Module):
    """Layers whose input is metres or pixels, which fp16 would blur or overflow. So the first keeps fp32."""

    keep_fp32 = ("first",)

    def __init__(self, first: nn.Module, *rest: nn.Module) -> None:
        super().__init__()
        self.first, self.rest = first, nn.Sequential(*rest)

    def forward(self, x: Tensor) -> Tensor:
        return self.rest(self.first(x).to(next(self.rest.parameters()).dtype))


class ToScores(nn.Module):
    """Two layers, of which the last keeps fp32: rounding would make neighbours' scores tie, and both be peaks."""

    keep_fp32 = ("logits",)

    def __init__(self, hidden: nn.Module, logits: nn.Module) -> None:
        super().__init__()
        self.hidden, self.logits = hidden, logits

    def forward(self, x: Tensor) -> Tensor:
        return self.logits(self.hidden(x).float())


def feature_modules(module: nn.Module) -> Iterator[nn.Module]:
    """The module and all those within it, except what any of them lists in `keep_fp32`."""
    yield module
    for name, child in module.named_children():
        if name not in getattr(module, "keep_fp32", ()):
            yield from feature_modules(child)


def feature_tensors(module: nn.Module) -> list[tuple[str, Tensor]]:
    """The module's own fp32 tensors, except those that it lists in `keep_fp32`."""
    own = *module.named_parameters(recurse=False), *module.named_buffers(recurse=False)
    kept = getattr(module, "keep_fp32", ())
    return [(name, tensor) for name, tensor in own if tensor.dtype == torch.float32 and name not in kept]


def halve(stage: Stage) -> None:
    stage.dtype = torch.float16
    for module in feature_modules(stage):
        for name, tensor in feature_tensors(module):
            half = tensor.half()
            setattr(module, name, nn.Parameter(half, requires_grad=False) if isinstance(tensor, nn.Parameter) else half)
