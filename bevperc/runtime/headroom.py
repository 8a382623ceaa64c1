"""How near an fp32 model's activations come to overflowing fp16."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from bevperc.backends.rounding import attention_logits
from bevperc.models.half import feature_modules

FP16_LIMIT = torch.finfo(torch.float16).max


class LargestActivation(TorchFunctionMode):
    """Of the layers that fp16 would run, and while this mode is on, of attention's logits."""

    def __init__(self) -> None:
        super().__init__()
        self.value, self.place = 0.0, "nowhere"
        self._stage = ""

    def watch(self, stage: str, network: nn.Module) -> None:
        names = {module: f"{stage}.{name}" for name, module in network.named_modules()}
        network.register_forward_pre_hook(lambda *_: setattr(self, "_stage", stage))
        for module in feature_modules(network):
            if not isinstance(module, nn.ReLU | nn.Identity) and not hasattr(module, "exact"):
                module.register_forward_hook(lambda module, _, output: self._note(names[module], output))

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function is F.scaled_dot_product_attention:
            self._note(f"{self._stage}'s attention logits", attention_logits(*args[:2]))
        return function(*args, **kwargs or {})

    def _note(self, place: str, output: object) -> None:
        if isinstance(output, Tensor) and output.is_floating_point():
            self.value, self.place = max((self.value, self.place), (max(output.max(), -output.min()).item(), place))
