"""fp16 on a CPU, whose own fp16 products are dozens of times slower than its fp32 ones."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

PRODUCTS = {F.conv2d, F.conv_transpose2d, F.linear, torch.matmul, Tensor.matmul, Tensor.__matmul__}


class RoundedProducts(TorchFunctionMode):
    """Sums each fp16 product in fp32 and rounds its result, as a GPU does. Every other operator is really fp16."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function in PRODUCTS and args[0].dtype == args[1].dtype == torch.float16:
            return function(*(arg.float() if isinstance(arg, Tensor) else arg for arg in args), **kwargs or {}).half()
        if function is F.scaled_dot_product_attention and args[0].dtype == torch.float16:
            return _attention(*args)
        return function(*args, **kwargs or {})


def attention_logits(query: Tensor, key: Tensor) -> Tensor:
    return query.float() @ key.float().mT * query.shape[-1] ** -0.5


def _attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None) -> Tensor:
    """With the logits in fp16 too, as the ONNX graph has them."""
    logits = attention_logits(query, key).half()
    shares = (logits if bias is None else logits + bias).softmax(-1)
    return (shares.float() @ value.float()).half()
