"""The one `IPluginV3` that runs any operator inside a TensorRT engine.

Each function takes the bindings as `trt`, because TensorRT ships them under several module names.
"""

import ctypes
import functools
import math
from collections.abc import Sequence
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bevperc_plugins import OPERATORS
from bevperc_plugins.operator import DOMAIN, VERSION, Operator

_registered: list[Any] = []  # The registry does not keep its creators alive.


@functools.cache
def register(trt: ModuleType, device_type: str = "cuda") -> None:
    """Offer every operator to TensorRT. Call it before parsing a graph or loading an engine.

    `device_type` says where TensorRT's pointers lead; "cpu" is for Triton's interpreter.
    """
    for operator in OPERATORS.values():
        _registered.append(creator := make_creator(trt, operator, device_type))
        if not trt.get_plugin_registry().register_creator(creator, DOMAIN):
            raise RuntimeError(f"TensorRT already has a plugin named {DOMAIN}::{operator.name}")


def make_creator(trt: Any, operator: Operator, device_type: str) -> Any:
    interfaces = (trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime)

    class Fields:
        """TensorRT keeps bare pointers into all three of these, so their owner must outlive its use of them."""

        def __init__(self, values: dict[str, list[int]]) -> None:
            self.arrays = {name: np.array(value, np.int32) for name, value in values.items()}
            self.fields = [trt.PluginField(name, data, trt.PluginFieldType.INT32) for name, data in self.arrays.items()]
            self.collection = trt.PluginFieldCollection(self.fields)

    class Plugin(*interfaces):  # type: ignore[misc]
        def __init__(self, attributes: dict[str, int], phase: Any) -> None:
            for interface in interfaces:
                interface.__init__(self)
            self.plugin_name = operator.name
            self.plugin_namespace = DOMAIN
            self.plugin_version = str(VERSION)
            self.num_outputs = 1
            self.attributes, self.phase = attributes, phase
            self.fields = Fields({name: [value] for name, value in attributes.items()})

        def get_capability_interface(self, kind: Any) -> Any:
            return self

        def clone(self) -> Any:
            return Plugin(self.attributes, self.phase)

        def attach_to_context(self, context: Any) -> Any:
            return self.clone()

        def get_fields_to_serialize(self) -> Any:
            return self.fields.collection

        def get_output_data_types(self, input_types: Sequence[Any]) -> list[Any]:
            return [input_types[0]]

        def get_output_shapes(self, inputs: Sequence[Any], shape_inputs: Any, builder: Any) -> list[Any]:
            shapes = [[shape[axis] for axis in range(len(shape))] for shape in inputs]
            return [trt.DimsExprs(list(operator.output_shape(*shapes)))]

        def supports_format_combination(self, position: int, tensors: Sequence[Any], input_count: int) -> bool:
            # The network is strongly typed, so the graph has already chosen each input's type.
            tensor = tensors[position].desc
            typed = position < input_count or tensor.type == tensors[0].desc.type
            return typed and tensor.format == trt.TensorFormat.LINEAR

        def configure_plugin(self, inputs: Any, outputs: Any) -> None:
            """Nothing to keep: `enqueue` is told the shapes."""

        def on_shape_change(self, inputs: Any, outputs: Any) -> None:
            """Nothing to keep: `enqueue` is told the shapes."""

        def set_tactic(self, tactic: int) -> None:
            """There is only the default one, but the bindings fail if this method is absent."""

        def enqueue(
            self,
            input_descs: Sequence[Any],
            output_descs: Sequence[Any],
            inputs: Sequence[int],
            outputs: Sequence[int],
            workspace: int,
            stream: int,
        ) -> None:
            # The builder times a plugin on made-up bytes, which as indices would lead a kernel out of bounds. It may
            # also be capturing a graph, in which no kernel can compile. With one tactic there is nothing to time.
            if self.phase == trt.TensorRTPhase.BUILD:
                return
            with torch.cuda.stream(_torch_stream(stream) if device_type == "cuda" else None):
                tensors = [
                    wrap_pointer(pointer, tuple(desc.dims), np.dtype(trt.nptype(desc.type)), device_type)
                    for pointer, desc in zip([*outputs, *inputs], [*output_descs, *input_descs], strict=True)
                ]
                operator.launch(*tensors, **self.attributes)

    class Creator(trt.IPluginCreatorV3One):
        def __init__(self) -> None:
            trt.IPluginCreatorV3One.__init__(self)
            self.name = operator.name
            self.plugin_namespace = DOMAIN
            self.plugin_version = str(VERSION)
            self.fields = Fields({name: [] for name in operator.attributes})
            self.field_names = self.fields.collection

        def create_plugin(self, name: str, fields: Sequence[Any], phase: Any) -> Any:
            return Plugin({field.name: int(field.data[0]) for field in fields}, phase)

    return Creator()


def wrap_pointer(pointer: int, shape: tuple[int, ...], dtype: np.dtype, device_type: str) -> Tensor:
    """A tensor over memory that someone else owns."""
    if device_type == "cuda":
        interface = {"data": (pointer, False), "shape": shape, "typestr": dtype.str, "version": 2}
        return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface))
    memory = (ctypes.c_byte * (math.prod(shape) * dtype.itemsize)).from_address(pointer)
    return torch.from_numpy(np.frombuffer(memoryview(memory), dtype).reshape(shape))


def _torch_stream(handle: int) -> torch.cuda.Stream:
    # Given a null handle, ExternalStream can return a new stream instead of the default one.
    return torch.cuda.ExternalStream(handle) if handle else torch.cuda.default_stream()
