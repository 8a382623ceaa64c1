"""The `tensorrt` and `tensorrt-rtx` backends: one implementation, given either's bindings as `trt`."""

import functools
import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from bevperc.backends.cutting import Part
from bevperc.backends.engine_cache import cache_path, cached, keep, read
from bevperc.backends.graph import GraphBackend, read_graph
from bevperc.backends.tensor_rt_graph import rewrite_for_tensorrt
from bevperc.bundle import Bundle, StageEntry
from bevperc.errors import BackendError
from bevperc.files import sha256
from bevperc.tensors import ALIGNMENT, Runner, Tensors, TensorSpec
from bevperc_plugins.tensorrt import register

logger = logging.getLogger(__name__)


class TensorRT(GraphBackend):
    capturable = True

    def __init__(self, name: str, trt: Any, device: torch.device, *, plugins: bool) -> None:
        super().__init__(device)
        self.name, self.trt, self.plugins = name, trt, plugins
        self._is_rtx = name == "tensorrt-rtx"
        self._log = _log_for(trt)
        self._gpu = torch.cuda.get_device_name(device) if device.type == "cuda" else "no GPU"
        self._loaded: list[str] = []
        if plugins:
            register(trt, device.type)

    def __str__(self) -> str:
        return f"{self.name} {'with' if self.plugins else 'without'} plugins" if not self._is_rtx else self.name

    def parts(self, graph: onnx.ModelProto) -> list[Part]:
        if not self._is_rtx:
            graph = rewrite_for_tensorrt(graph, version_of(self.trt))
        if not self.plugins:
            return super().parts(graph)
        del graph.functions[:]  # Before 10.7, the parser prefers a node's body to its plugin.
        return [graph]

    def build(self, bundle: Bundle) -> list[Path]:
        return [
            self._plan(stage, part)[0]
            for stage in bundle.manifest.stages
            for part in self.parts(read_graph(bundle, stage))
            if isinstance(part, onnx.ModelProto)
        ]

    def load(self, bundle: Bundle) -> dict[str, Runner]:
        self._loaded.clear()
        return super().load(bundle)

    def approval_file(self) -> Path:
        return cache_path(*self._loaded, self._gpu, suffix=".verified")

    def load_piece(self, stage: StageEntry, piece: onnx.ModelProto) -> Runner:
        file, plan = self._plan(stage, piece)
        runtime = self.trt.Runtime(self._log)
        engine = runtime.deserialize_cuda_engine(plan)
        if engine is None:  # Stale in a way that the cache's key missed, such as a new driver.
            logger.warning("%s; building it again", self._failure("load the cached engine for", stage))
            file.unlink(missing_ok=True)
            _, plan = self._plan(stage, piece)
            engine = runtime.deserialize_cuda_engine(plan)
        context, settings = (None, None) if engine is None else self._create_context(engine, plan)
        if context is None:
            raise self._failure("load", stage)
        self._loaded.append(sha256(plan))

        inputs, specs = TensorSpec.of_onnx(piece.graph.input), TensorSpec.of_onnx(piece.graph.output)
        if self._tensors_of(engine) != inputs | specs:
            raise BackendError(f"The engine {file} does not have {stage.name}'s tensors. Delete it and retry.")
        outputs = {name: aligned(spec.zeros(self.device)) for name, spec in specs.items()}

        def run(tensors: Tensors, owners: object = (settings, engine, runtime)) -> Tensors:  # They outlive the context.
            bound = {name: aligned(tensors[name]) for name in inputs} | outputs
            addressed = all(context.set_tensor_address(name, data.data_ptr()) for name, data in bound.items())
            stream = torch.cuda.current_stream().cuda_stream if self.stream else 0
            if not (addressed and context.execute_async_v3(stream)):
                raise self._failure("run", stage)
            return outputs

        return run

    def _create_context(self, engine: Any, plan: bytes) -> tuple[Any, object]:
        """A context, and what it points to. TensorRT-RTX compiles its kernels now, unless its cache has them."""
        if not self._is_rtx:
            return engine.create_execution_context(), None
        file, config = cache_path(sha256(plan), self._gpu, suffix=".kernels"), engine.create_runtime_config()
        kernels, kept = config.create_runtime_cache(), read(file)
        is_current = kept is not None and kernels.deserialize(kept)  # It refuses one from another driver.
        config.set_runtime_cache(kernels)
        context = engine.create_execution_context(config)
        if context is not None and not is_current:
            keep(file, bytes(kernels.serialize()))
        return context, (config, kernels)

    def _tensors_of(self, engine: Any) -> dict[str, TensorSpec]:
        def spec(name: str) -> TensorSpec:
            dtype: Any = np.dtype(self.trt.nptype(engine.get_tensor_dtype(name))).name
            return TensorSpec(dtype, tuple(engine.get_tensor_shape(name)))

        return {name: spec(name) for name in map(engine.get_tensor_name, range(engine.num_io_tensors))}

    def _plan(self, stage: StageEntry, piece: onnx.ModelProto) -> tuple[Path, bytes]:
        graph = piece.SerializeToString()
        # TensorRT-RTX specializes an engine to the GPU only when it loads, so one build serves all.
        target = "any GPU" if self._is_rtx else self._gpu
        file = cache_path(sha256(graph), self.name, self.trt.__version__, target, suffix=".engine")
        return file, cached(file, lambda: self._build(stage, graph))

    def _build(self, stage: StageEntry, graph: bytes) -> bytes:
        logger.info("Building an engine for %s", stage.name)
        trt = self.trt
        self._log.errors.clear()
        builder = trt.Builder(self._log)
        # TensorRT 10 must be told to take its precisions from the graph; later versions always do.
        strongly_typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
        network = builder.create_network(0 if strongly_typed is None else 1 << int(strongly_typed))
        parser = trt.OnnxParser(network, self._log)
        if not parser.parse(graph):
            self._log.errors += [str(parser.get_error(index)) for index in range(parser.num_errors)]
            raise self._failure("parse", stage)
        config = builder.create_builder_config()
        config.clear_flag(trt.BuilderFlag.TF32)
        with nullcontext() if self._is_rtx else self._timing_cache(config):  # TensorRT-RTX times nothing.
            plan = builder.build_serialized_network(network, config)
            if plan is None:
                raise self._failure("build", stage)
        return bytes(plan)

    @contextmanager
    def _timing_cache(self, config: Any) -> Iterator[None]:
        """Lets a build reuse what earlier ones measured of the same layers. The cache must outlive the build."""
        file = cache_path(self.trt.__version__, self._gpu, suffix=".timings")
        timings = config.create_timing_cache(read(file) or b"")
        if timings is None or not config.set_timing_cache(timings, ignore_mismatch=False):
            config.set_timing_cache(timings := config.create_timing_cache(b""), ignore_mismatch=False)
        yield
        keep(file, bytes(timings.serialize()))

    def _failure(self, action: str, stage: StageEntry) -> BackendError:
        reasons = "; ".join(self._log.errors) or "it gave no reason"
        self._log.errors.clear()
        return BackendError(f"{self.name} could not {action} {stage.name}: {reasons}")


def version_of(trt: Any) -> tuple[int, ...]:
    return tuple(map(int, trt.__version__.split(".")[:2]))


def aligned(tensor: Tensor) -> Tensor:
    """Itself if TensorRT can bind it, and otherwise a copy. A view may start anywhere, even if it is contiguous."""
    if tensor.is_contiguous() and tensor.data_ptr() % ALIGNMENT == 0:
        return tensor
    memory = tensor.new_empty(tensor.nbytes + ALIGNMENT, dtype=torch.uint8)
    start = -memory.data_ptr() % ALIGNMENT
    return memory[start : start + tensor.nbytes].view(tensor.dtype).view(tensor.shape).copy_(tensor)


@functools.cache  # TensorRT keeps the first logger that it is given for the life of the process.
def _log_for(trt: Any) -> Any:
    class Log(trt.ILogger):
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.ERROR):
                self.errors.append(message)
            logger.debug("%s", message)

    return Log()
