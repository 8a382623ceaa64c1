"""How near an fp32 model's activations come to overflowing fp16."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from bevperc.backends.rounding import PRODUCTS, attention_logits
from bevperc.models.layers.half import feature_modules, feature_tensors

FP16_LIMIT = torch.finfo(torch.float16).max


class LargestActivation(TorchFunctionMode):
    """Of the layers that fp16 would run, and while this mode is on, of attention's logits."""

    def __init__(self) -> None:
        super().__init__()
        self.value, self.place = 0.0, "nowhere"
        self._stage = ""
        self._owners: dict[int, str] = {}

    def watch(self, stage: str, network: nn.Module) -> None:
        names = {module: f"{stage}.{name}" for name, module in network.named_modules()}
        network.register_forward_pre_hook(lambda *_: setattr(self, "_stage", stage))
        for module in feature_modules(network):
            self._owners |= {_memory(tensor): names[module] for _, tensor in feature_tensors(module)}
            if not isinstance(module, nn.ReLU | nn.Identity) and not hasattr(module, "keep_fp32"):
                module.register_forward_hook(lambda module, _, output: self._note(names[module], output))

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function is F.scaled_dot_product_attention:
            self._note(f"{self._stage}'s attention logits", attention_logits(*args[:2]))
        output = function(*args, **kwargs or {})
        # A layer that is fused with others is never called, so it is known by its weight.
        if function in PRODUCTS and (owner := self._owners.get(_memory(args[1]))):
            self._note(owner, output)
        return output

    def _note(self, place: str, output: object) -> None:
        if isinstance(output, Tensor) and output.is_floating_point():
            self.value, self.place = max((self.value, self.place), (max(output.max(), -output.min()).item(), place))


def _memory(tensor: Tensor) -> int:
    """The same for a weight and for any view of it."""
    return tensor.untyped_storage().data_ptr()
