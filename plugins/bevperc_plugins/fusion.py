"""Standard operators that the `torch` backend runs as one kernel. An ONNX graph keeps them, for TensorRT to fuse."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bevperc_plugins.dispatch import module_for
from bevperc_plugins.operator import DOMAIN


class Fusion:
    """`package` has a `reference` and a `kernel`, each with a function of the same name that returns one tensor.

    `suits_kernel` takes that function's arguments, and may look only at their shapes and types.
    """

    def __init__(self, package: str, reference: Callable[..., Tensor], suits_kernel: Callable[..., bool]) -> None:
        self.package, self.name = package, reference.__name__
        self.reference, self.suits_kernel = reference, suits_kernel
        # As a library operator it is one opaque node to torch.compile, with the reference's shape and layout.
        schema = torch.library.infer_schema(reference, mutates_args=())
        registered = torch.library.custom_op(f"{DOMAIN}::{self.name}", self._run, mutates_args=(), schema=schema)
        registered.register_fake(reference)

    def __call__(self, *arguments: Any) -> Tensor:
        if torch.onnx.is_in_onnx_export() or not self.suits_kernel(*arguments):
            return self.reference(*arguments)
        run = getattr(torch.ops.bevperc, self.name) if torch.compiler.is_compiling() else self._run
        return run(*arguments)

    def _run(self, *arguments: Any) -> Tensor:
        return getattr(module_for(self.package, arguments[0].device), self.name)(*arguments)
