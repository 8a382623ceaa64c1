"""The vocabulary that bundles, models and backends share."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, cast

import onnx
import torch
from torch import Tensor

DType = Literal["bool", "uint8", "int32", "int64", "float16", "float32"]
Precision = Literal["fp32", "fp16", "int8"]
ALIGNMENT = 256  # Bytes. TensorRT asks this of every address.
IR_VERSION = 10  # Of the ONNX files that we write.

Tensors = Mapping[str, Tensor]

Runner = Callable[[Tensors], Tensors]
"""Picks its inputs by name and returns its outputs, which its next call may overwrite."""


@dataclass(frozen=True)
class TensorSpec:
    dtype: DType
    shape: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Tensor) -> "TensorSpec":
        return cls(cast(DType, str(tensor.dtype).removeprefix("torch.")), tuple(tensor.shape))

    @classmethod
    def of_onnx(cls, values: Iterable[onnx.ValueInfoProto]) -> dict[str, "TensorSpec"]:
        types = {value.name: value.type.tensor_type for value in values}
        return {
            name: cls(
                cast(DType, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name),
                tuple(axis.dim_value for axis in tensor.shape.dim),
            )
            for name, tensor in types.items()
        }

    @property
    def torch_dtype(self) -> torch.dtype:
        return getattr(torch, self.dtype)

    def zeros(self, device: torch.device | str = "cpu") -> Tensor:
        return torch.zeros(self.shape, dtype=self.torch_dtype, device=device)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


Specs = Mapping[str, TensorSpec]


def with_batch(model: onnx.ModelProto, length: int) -> onnx.ModelProto:
    """Redeclare, in place, the first axis of a graph that was traced for any length of it."""
    del model.graph.value_info[:]
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = length
    return model
