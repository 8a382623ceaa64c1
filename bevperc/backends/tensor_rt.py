"""The `tensorrt` and `tensorrt-rtx` backends: one implementation, given either's bindings as `trt`."""

import functools
import logging
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from bevperc.backends.cutting import Part
from bevperc.backends.engine_cache import cache_path, cached
from bevperc.backends.graph import GraphBackend, read_graph
from bevperc.bundle import Bundle, StageEntry
from bevperc.errors import BackendError
from bevperc.files import sha256
from bevperc.tensors import Runner, Tensors, TensorSpec
from bevperc_plugins.tensorrt import register

logger = logging.getLogger(__name__)


class TensorRT(GraphBackend):
    capturable = True

    def __init__(self, name: str, trt: Any, device: torch.device, *, plugins: bool) -> None:
        super().__init__(device)
        self.name, self.trt, self.plugins = name, trt, plugins
        self._log = _log_for(trt)
        self._gpu = torch.cuda.get_device_name(device) if device.type == "cuda" else "no GPU"
        self._loaded: list[str] = []
        if plugins:
            register(trt, device.type)

    def __str__(self) -> str:
        return f"{self.name} {'with' if self.plugins else 'without'} plugins" if self.name == "tensorrt" else self.name

    def parts(self, graph: onnx.ModelProto) -> list[Part]:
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
        context = None if engine is None else engine.create_execution_context()
        if context is None:
            raise self._failure("load", stage)
        self._loaded.append(sha256(plan))

        inputs, specs = TensorSpec.of_onnx(piece.graph.input), TensorSpec.of_onnx(piece.graph.output)
        if self._tensors_of(engine) != inputs | specs:
            raise BackendError(f"The engine {file} does not have {stage.name}'s tensors. Delete it and retry.")
        outputs = {name: spec.zeros(self.device) for name, spec in specs.items()}

        def run(tensors: Tensors, owners: object = (engine, runtime)) -> Tensors:  # Those outlive the context.
            bound = {name: tensors[name].contiguous() for name in inputs} | outputs
            addressed = all(context.set_tensor_address(name, data.data_ptr()) for name, data in bound.items())
            stream = torch.cuda.current_stream().cuda_stream if self.stream else 0
            if not (addressed and context.execute_async_v3(stream)):
                raise self._failure("run", stage)
            return outputs

        return run

    def _tensors_of(self, engine: Any) -> dict[str, TensorSpec]:
        def spec(name: str) -> TensorSpec:
            dtype: Any = np.dtype(self.trt.nptype(engine.get_tensor_dtype(name))).name
            return TensorSpec(dtype, tuple(engine.get_tensor_shape(name)))

        return {name: spec(name) for name in map(engine.get_tensor_name, range(engine.num_io_tensors))}

    def _plan(self, stage: StageEntry, piece: onnx.ModelProto) -> tuple[Path, bytes]:
        graph = piece.SerializeToString()
        # TensorRT-RTX specializes an engine to the GPU only when it loads, so one build serves all.
        target = "any GPU" if self.name == "tensorrt-rtx" else self._gpu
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
        plan = builder.build_serialized_network(network, config)
        if plan is None:
            raise self._failure("build", stage)
        return bytes(plan)

    def _failure(self, action: str, stage: StageEntry) -> BackendError:
        reasons = "; ".join(self._log.errors) or "it gave no reason"
        self._log.errors.clear()
        return BackendError(f"{self.name} could not {action} {stage.name}: {reasons}")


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
