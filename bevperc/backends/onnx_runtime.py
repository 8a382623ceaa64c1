"""The `onnxruntime` backend, on its CPU or CUDA provider."""

import ctypes
import functools
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch

from bevperc.backends.chunks import ROW_CHUNK, in_chunks
from bevperc.backends.cpu_graph import rewrite_for_cpu
from bevperc.backends.graph import GraphBackend
from bevperc.bundle import StageEntry
from bevperc.errors import BackendError
from bevperc.tensors import Precision, Runner, Tensors, TensorSpec, with_batch

CUDA_PROVIDER = "CUDAExecutionProvider"
SOFT_PAUSE = 1

# PyTorch's OpenMP threads spin for milliseconds after each operator, on the cores that a session is about to need.
_pause_openmp = getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)


class OnnxRuntime(GraphBackend):
    name = "onnxruntime"
    capturable = False  # Each run waits for its stream.
    rewrite = staticmethod(rewrite_for_cpu)

    def arithmetic(self, precision: Precision) -> Precision:
        if self.device.type == "cpu":
            return "fp32" if precision == "fp16" else precision
        return "fp16" if precision == "int8" else precision  # Its CUDA provider rounds to int8, but computes in fp16.

    def dtype_of(self, spec: TensorSpec) -> torch.dtype:
        return torch.float32 if (self.device.type, spec.dtype) == ("cpu", "float16") else spec.torch_dtype

    def load_stage(self, stage: StageEntry, graph: onnx.ModelProto) -> Runner:
        if self.device.type == "cpu" and not stage.imported:
            graph = self.rewrite(graph)
        if self.device.type == "cpu" and (stage.per_camera or stage.row_sizes):
            chunk = min(ROW_CHUNK, stage.inputs[stage.row_sizes].shape[0]) if stage.row_sizes else 1
            return in_chunks(self.load_piece(stage, with_batch(graph, chunk)), stage.inputs, chunk, stage.row_sizes)
        return super().load_stage(stage, graph)

    def load_piece(self, stage: StageEntry, piece: onnx.ModelProto) -> Runner:
        session = self.session(stage, piece)
        inputs = TensorSpec.of_onnx(piece.graph.input)
        specs = TensorSpec.of_onnx(piece.graph.output)
        outputs = {name: spec.zeros(self.device) for name, spec in specs.items()}
        place = self.device.type, self.device.index or 0
        binding = session.io_binding()
        for name, spec in specs.items():
            binding.bind_output(name, *place, np.dtype(spec.dtype), spec.shape, outputs[name].data_ptr())

        def run(tensors: Tensors) -> Tensors:
            held = {name: tensors[name].contiguous() for name in inputs}
            for name, spec in inputs.items():
                binding.bind_input(name, *place, np.dtype(spec.dtype), spec.shape, held[name].data_ptr())
            if _pause_openmp and self.stream is None:
                _pause_openmp(SOFT_PAUSE)
            session.run_with_iobinding(binding)
            return outputs

        return run

    def session(self, stage: StageEntry, piece: onnx.ModelProto) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Sessions take turns with each other and with PyTorch, so their threads may spin only during a run.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # These plans hold on to buffers that the arena could hand out again: much memory, and no speed.
        options.enable_mem_pattern = options.enable_mem_reuse = False
        if stage.int8_layers and _int8_sums_saturate():
            options.add_session_config_entry("session.x64quantprecision", "1")  # Slower, but right.
        _share_one_cpu_arena()
        options.add_session_config_entry("session.use_env_allocators", "1")
        provider: tuple[str, dict[str, str]] = "CPUExecutionProvider", {}
        if self.stream is not None:
            settings = {"device_id": self.device.index, "user_compute_stream": self.stream.cuda_stream, "use_tf32": 0}
            provider = CUDA_PROVIDER, {key: str(value) for key, value in settings.items()}
        disabled = ["MatMulAddFusion"] if stage.int8_layers else []  # It would put a float bias back.
        try:
            session = onnxruntime.InferenceSession(
                piece.SerializeToString(), options, [provider], disabled_optimizers=disabled
            )
        except Exception as error:  # ONNX Runtime's errors share no other base.
            raise BackendError(f"ONNX Runtime could not load {stage.name}: {error}") from error
        session.disable_fallback()
        # This private name holds a second copy of the weights, for falling back, as large as the stage's file.
        session._model_bytes = None
        # If the provider fails to start, ONNX Runtime only logs it and moves to the CPU.
        if provider[0] not in session.get_providers():
            raise BackendError(
                "ONNX Runtime's CUDA provider did not start. Install an onnxruntime-gpu built for PyTorch's CUDA "
                "version, or use --device cpu."
            )
        return session


@functools.cache
def _int8_sums_saturate() -> bool:
    """They do on x86 processors without VNNI, which add pairs of products in 16 bits."""
    helper, size = onnx.helper, 64
    weight = onnx.numpy_helper.from_array(np.full((size, size), 127, np.int8), "weight")
    values = helper.make_tensor_value_info("values", onnx.TensorProto.UINT8, (size, size))
    node = helper.make_node("MatMulInteger", ["values", "weight"], ["sums"])
    graph = helper.make_graph([node], "probe", [values], [onnx.ValueInfoProto(name="sums")], [weight])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    (sums,) = session.run(None, {"values": np.full((size, size), 255, np.uint8)})
    return bool((sums != 255 * 127 * size).any())


@functools.cache
def _share_one_cpu_arena() -> None:
    """Sessions take turns, so together they need only the scratch memory of the largest."""
    kind, memory = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, onnxruntime.OrtMemType.DEFAULT
    # One large region, split finely, fragments least. Its pages cost nothing until they are used.
    arena = onnxruntime.OrtArenaCfg({"initial_chunk_size_bytes": 2**29, "max_dead_bytes_per_chunk": 2**16})
    with suppress(RuntimeError):  # The caller's program has one already.
        onnxruntime.create_and_register_allocator(onnxruntime.OrtMemoryInfo("Cpu", kind, 0, memory), arena)
