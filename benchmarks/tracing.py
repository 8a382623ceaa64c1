"""Traces a whole frame on fake tensors, as a GPU would run it. It needs no GPU.

A fake tensor has no values, so the trace fails if a step reads one on the host or lets one decide a shape.
PyTorch has fake tensors and dispatch modes only under private names, and nothing else can do this without a GPU.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from triton.runtime import KernelInterface

from bevperc.config import ModelConfig
from bevperc.models import create_model
from bevperc.models.weights import load_stages, random_weights
from bevperc.runtime.branches import crossing_tensors
from bevperc.steps import spent_after, walk
from bevperc.tensors import Precision
from bevperc_plugins import ENCODINGS, convert_pixels, convolve_relu, remap_pixels, use

ALLOCATIONS = ("empty", "empty_like", "new_empty", "_unsafe_view", "device")
CUDNN_CALLS = (torch.ops.aten.cudnn_convolution_relu.default, torch.ops.aten.cudnn_convolution_add_relu.default)


class Launch(NamedTuple):
    kernel: Any
    arguments: tuple[Any, ...]  # With a type in place of each tensor.
    keywords: dict[str, Any]


@dataclass
class StepTrace:
    prepares: bool = False
    operators: list[str] = field(default_factory=list)
    kernels: list[Launch] = field(default_factory=list)
    peak_bytes: int = 0  # Of the tensors in use at once, without weights, inputs or the libraries' workspaces.

    @property
    def launches(self) -> int:
        return len(self.operators) + len(self.kernels)


class _Tracer(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.step = StepTrace()
        self._sizes: weakref.WeakKeyDictionary[torch.UntypedStorage, int] = weakref.WeakKeyDictionary()

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = _cudnn_double(*args) if function in CUDNN_CALLS else function(*args, **kwargs or {})
        if function.is_view:
            return output
        if (name := function.overloadpacket.__name__) not in ALLOCATIONS:
            self.step.operators.append(name)
        for tensor in (leaf for leaf in tree_leaves(output) if isinstance(leaf, torch.Tensor)):
            self._sizes[tensor.untyped_storage()] = tensor.untyped_storage().nbytes()
        self.step.peak_bytes = max(self.step.peak_bytes, sum(self._sizes.values()))
        return output

    def launcher(self, kernel: Any, grid: object) -> Callable[..., None]:
        def note(*arguments: Any, **keywords: Any) -> None:
            described = tuple(each.dtype if isinstance(each, torch.Tensor) else each for each in arguments)
            self.step.kernels.append(Launch(kernel, described, keywords))

        return note


def _cudnn_double(x: torch.Tensor, weight: torch.Tensor, *rest: Any) -> torch.Tensor:
    """A test double for cuDNN's fused convolutions, which have no form for fake tensors."""
    bias, stride, padding, _, _ = rest[-5:]
    return convolve_relu.reference(x, weight, bias, rest[0] if len(rest) > 5 else None, stride, padding)


def trace(config: ModelConfig, precision: Precision = "fp16") -> dict[str, StepTrace]:
    model = create_model(config)
    preparations = model.preparations()
    steps = {**preparations, **load_stages(model, random_weights(model), precision)}
    kept = {*model.results, *(state.output for state in model.state.values())}
    spent = spent_after(steps, kept.union(*crossing_tensors(steps, model.side_branch).values()))
    traces, tracer = {}, _Tracer()
    with FakeTensorMode(allow_non_fake_inputs=True), use("kernel"), torch.no_grad():
        known = {name: spec.zeros() for name, spec in model.inputs.items()}
        known |= {name: state.spec.zeros() for name, state in model.state.items()}
        with mock.patch.object(KernelInterface, "__getitem__", lambda *call: tracer.launcher(*call)), tracer:
            for name in walk({name: step.run for name, step in steps.items()}, known, spent):
                tracer.step.prepares = name in preparations
                traces[name], tracer.step = tracer.step, StepTrace()
    return traces


def trace_pixels(height: int = 900, width: int = 1600) -> StepTrace:
    """What comes before a frame's steps, for a camera of each pixel format and for a lens."""
    tracer = _Tracer()
    with use("kernel"), mock.patch.object(KernelInterface, "__getitem__", lambda *call: tracer.launcher(*call)):
        for name, encoding in ENCODINGS.items():
            image = convert_pixels(torch.empty(encoding.shape(height, width), dtype=torch.uint8), name)
        corners = torch.empty(height, width, 2, dtype=torch.int16)
        remap_pixels(image, corners, corners[..., 0])
    return tracer.step
