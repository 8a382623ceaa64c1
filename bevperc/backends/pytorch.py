"""The `torch` backend: the stages' own modules."""

import warnings
from contextlib import nullcontext

import torch

from bevperc.backends.base import Backend
from bevperc.backends.chunks import ROW_CHUNK, in_chunks
from bevperc.backends.graph import read_graph
from bevperc.backends.onnx_runtime import OnnxRuntime
from bevperc.backends.rounding import RoundedProducts
from bevperc.backends.tf32 import without_tf32
from bevperc.bundle import Bundle
from bevperc.errors import BackendError
from bevperc.models import create_model
from bevperc.models.base import Stage
from bevperc.models.weights import load_stages
from bevperc.tensors import Precision, Runner, Tensors


class PyTorch(Backend):
    name = "torch"
    capturable = True

    def __init__(self, device: torch.device, *, compiled: bool) -> None:
        super().__init__(device)
        self.compiled = compiled

    def load(self, bundle: Bundle) -> dict[str, Runner]:
        stages = load_stages(create_model(bundle.manifest.config), bundle.weights(), bundle.manifest.precision)
        if self.compiled:
            warnings.filterwarnings("ignore", "TensorFloat32 tensor cores")  # The compiler's advice; TF32 moves boxes.
            for stage in stages.values():
                stage.compile(dynamic=False)
        return {name: module_runner(stage, self.device) for name, stage in stages.items()} | self.load_imported(bundle)

    def arithmetic(self, precision: Precision) -> Precision:
        return "fp16" if precision == "int8" else precision

    def load_imported(self, bundle: Bundle) -> dict[str, Runner]:
        """A user's own graph has no module, so ONNX Runtime runs it, on our stream."""
        imported = [stage for stage in bundle.manifest.stages if stage.imported]
        self.capturable = not imported
        runtime = OnnxRuntime(self.device, self.stream)
        return {stage.name: runtime.load_stage(stage, read_graph(bundle, stage)) for stage in imported}


def module_runner(stage: Stage, device: torch.device) -> Runner:
    emulated = device.type == "cpu" and stage.dtype == torch.float16
    for weight in (parameter for parameter in stage.parameters() if parameter.ndim == 4):
        weight.data = weight.data.contiguous(memory_format=torch.channels_last)
    stage.to(device)  # Only now, so that the first copies leave no holes in the device's memory.

    def run(tensors: Tensors) -> Tensors:
        try:
            with without_tf32(device), RoundedProducts() if emulated else nullcontext():
                return stage.run(tensors)
        except RuntimeError as error:  # Out of memory, say, or no C compiler for Triton.
            raise BackendError(f"PyTorch could not run {type(stage).__name__}: {error}") from error

    if device.type == "cpu" and (stage.per_camera or stage.row_sizes):
        return in_chunks(run, stage.inputs, ROW_CHUNK if stage.row_sizes else 1, stage.row_sizes)
    return run
