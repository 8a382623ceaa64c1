"""Integer arithmetic in the form that TensorRT documents."""

import torch
from torch import Tensor


def divide(indices: Tensor, divisor: int) -> tuple[Tensor, Tensor]:
    """The quotients and remainders of indices that are not negative.

    `//` exports with an `Equal` on booleans, which TensorRT does not document, and truncation goes through float32.
    """
    if torch.onnx.is_in_onnx_export():
        operands = indices, indices.new_full((), divisor)
        quotients = torch.onnx.ops.symbolic("Div", operands, dtype=indices.dtype, shape=indices.shape)
    else:
        quotients = indices // divisor
    return quotients, indices - quotients * divisor
