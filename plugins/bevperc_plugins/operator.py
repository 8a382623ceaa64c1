"""One custom operator: a PyTorch call, an ONNX node and a TensorRT plugin at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from bevperc_plugins.dispatch import implementation_for

DOMAIN = "bevperc"  # The ONNX domain, and the TensorRT plugin namespace.
VERSION = 1


def is_custom(domain: str) -> bool:
    """Whether an ONNX domain is ours: `bevperc`, or `bevperc.1` and so on for nodes of other shapes."""
    return domain.partition(".")[0] == DOMAIN


def lazy_launch(package: str) -> Callable[..., None]:
    """The `launch` of a package's kernel, imported on first use because the CPU paths need no Triton."""
    return lambda *tensors, **attributes: import_module(f"{package}.kernel").launch(*tensors, **attributes)


@dataclass(frozen=True)
class Operator:
    """Takes tensors and integer attributes; returns one tensor of its first input's dtype."""

    name: str
    attributes: tuple[str, ...]
    # Input shapes to output shape. It may only pick dimensions: TensorRT passes it symbolic ones.
    output_shape: Callable[..., tuple[Any, ...]]
    reference: Callable[..., Tensor]
    cpu: Callable[..., Tensor]
    # (output, *inputs, **attributes), all contiguous. It writes the whole output and never synchronizes.
    launch: Callable[..., None]

    def __post_init__(self) -> None:
        # As a library operator it is one opaque node to torch.compile.
        schema = "(Tensor[] inputs, int[] attributes) -> Tensor"
        registered = torch.library.custom_op(f"{DOMAIN}::{self.name}", self._run, mutates_args=(), schema=schema)
        registered.register_fake(lambda inputs, attributes: self._allocate(inputs))

    def __call__(self, *inputs: Tensor, **attributes: int) -> Tensor:
        if torch.onnx.is_in_onnx_export():
            return self._onnx_node(inputs, attributes)
        run = getattr(torch.ops.bevperc, self.name) if torch.compiler.is_compiling() else self._run
        return run(list(inputs), [attributes[name] for name in self.attributes])

    def attributes_of(self, node: Any) -> dict[str, int]:
        """The values that an ONNX node gives this operator's attributes."""
        return {field.name: field.i for field in node.attribute if field.name in self.attributes}

    def _run(self, inputs: list[Tensor], values: list[int]) -> Tensor:
        inputs = [tensor.contiguous() for tensor in inputs]
        attributes = dict(zip(self.attributes, values, strict=True))
        match implementation_for(inputs[0].device):
            case "reference":
                return self.reference(*inputs, **attributes).contiguous()
            case "cpu":
                return self.cpu(*inputs, **attributes).contiguous()
            case "kernel":
                output = self._allocate(inputs)
                self.launch(output, *inputs, **attributes)
                return output

    def _allocate(self, inputs: Sequence[Tensor]) -> Tensor:
        return inputs[0].new_empty(self.output_shape(*(tensor.shape for tensor in inputs)))

    def _onnx_node(self, inputs: Sequence[Tensor], attributes: dict[str, int]) -> Tensor:
        return torch.onnx.ops.symbolic(
            f"{DOMAIN}::{self.name}",
            inputs,
            # Without `plugin_namespace`, TensorRT's parser would silently build the reference body.
            {**attributes, "plugin_namespace": DOMAIN, "plugin_version": str(VERSION)},
            dtype=inputs[0].dtype,
            shape=self.output_shape(*(tensor.shape for tensor in inputs)),
            version=VERSION,
        )
