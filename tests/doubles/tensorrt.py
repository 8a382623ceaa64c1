"""A test double for standard TensorRT's builder and runtime, which cannot be installed without a GPU.

Its plugin classes, registry and enums are the real ones. An "engine" is the ONNX graph itself: ONNX Runtime
runs the dense parts on host memory, and custom nodes go through the registered plugin's `enqueue`.
It refuses what NVIDIA's headers forbid. It shows that our calls fit together, and nothing about what
TensorRT computes.
"""

import weakref
from types import ModuleType

import numpy as np
import onnx
import onnxruntime
import torch

from bevperc.backends.cutting import OperatorCall, cut
from bevperc.tensors import TensorSpec
from bevperc_plugins import is_custom
from bevperc_plugins.tensorrt import wrap_pointer

REAL_NAMES = ["ILogger", "nptype", "get_plugin_registry", "TensorRTPhase"]
ALIGNMENT = 256
MAX_TOP_K = 3840


def trt_dtype(trt, name):
    return getattr(trt, str(name).removeprefix("torch."))


def describe(trt, tensors):
    descs = [trt.PluginTensorDesc() for _ in tensors]
    for desc, tensor in zip(descs, tensors, strict=True):
        desc.dims, desc.type = trt.Dims(list(tensor.shape)), trt_dtype(trt, tensor.dtype)
    return descs


def refusal(model, version):
    """What NvInfer.h rules out in a strongly typed network."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info)}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type in ("Equal", "Less", "Greater") and types.get(node.input[0]) == onnx.TensorProto.BOOL:
            return f"{node.op_type} does not take booleans"
        if node.op_type == "TopK" and onnx.numpy_helper.to_array(constants[node.input[1]]).item() > MAX_TOP_K:
            return "k is too large"
        if node.op_type == "LayerNormalization" and version.startswith("10."):
            return "a strongly typed network rejects setComputePrecision"
    return None


def make_double(lean, rtx):
    """The module, with switches under `control`. `control.classes` are held to the real ones' names."""
    trt = ModuleType("tensorrt")

    class Control:
        builds = enqueues = stale_loads = build_enqueues = timings_reused = kernels_reused = 0
        build_error_with_plugins = None
        build_error = tamper = None
        execute_fails = False

    class INetworkDefinition:
        pass

    class ITimingCache:
        def serialize(self):
            return memoryview(b"timings")

    class IBuilderConfig:
        _tf32, _timings = True, None

        def clear_flag(self, flag):
            self._tf32 &= flag != rtx.BuilderFlag.TF32

        def create_timing_cache(self, serialized_timing_cache):
            assert serialized_timing_cache in (b"", b"timings")
            Control.timings_reused += bool(serialized_timing_cache)
            return ITimingCache()

        def set_timing_cache(self, cache, ignore_mismatch):
            self._timings = weakref.ref(cache)
            return True

    class OnnxParser:
        def __init__(self, network, logger):
            self._network, self._errors = network, []
            network._parser = weakref.ref(self)

        def parse(self, model):
            graph = onnx.load_from_string(model)
            assert not graph.functions, "TensorRT 10.3 would build the body, not the plugin"
            self._network._graph, self._errors = model, list(filter(None, [refusal(graph, trt.__version__)]))
            return not self._errors

        @property
        def num_errors(self):
            return len(self._errors)

        def get_error(self, index):
            return self._errors[index]

    class Builder:
        def __init__(self, logger):
            self._logger = logger

        def create_network(self, flags):
            assert flags == 1 << int(rtx.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
            return INetworkDefinition()

        def create_builder_config(self):
            return IBuilderConfig()

        def build_serialized_network(self, network, config):
            assert not config._tf32
            assert network._parser(), "the parser owns the weights until the build ends"
            assert config._timings is None or config._timings(), "the timing cache must outlive the build"
            Control.builds += 1
            model = onnx.load_from_string(network._graph)
            nodes = [node for node in model.graph.node if is_custom(node.domain)]
            if error := Control.build_error or (nodes and Control.build_error_with_plugins):
                return self._logger.log(lean.ILogger.ERROR, error)
            for node in nodes:
                _time_on_random_bytes(node, _specs_of(model))
            return memoryview(network._graph)

    class IRuntimeCache:
        def deserialize(self, blob):
            Control.kernels_reused += blob == b"kernels"
            return blob == b"kernels"

        def serialize(self):
            return memoryview(b"kernels")

    class IRuntimeConfig:
        def create_runtime_cache(self):
            return IRuntimeCache()

        def set_runtime_cache(self, cache):
            self._cache = weakref.ref(cache)
            return True

    class Runtime:
        def __init__(self, logger):
            pass

        def deserialize_cuda_engine(self, serialized_engine):
            if Control.stale_loads:
                Control.stale_loads -= 1
                return None
            return ICudaEngine(onnx.load_from_string(serialized_engine), self)

    class ICudaEngine:
        def __init__(self, model, runtime):
            self._runtime = weakref.ref(runtime)
            self._model, self._specs = model, TensorSpec.of_onnx([*model.graph.input, *model.graph.output])

        @property
        def num_io_tensors(self):
            return len(self._specs)

        def get_tensor_name(self, index):
            return list(self._specs)[index]

        def get_tensor_dtype(self, name):
            return trt_dtype(lean, self._specs[name].dtype)

        def get_tensor_shape(self, name):
            return lean.Dims(list(self._specs[name].shape))

        def create_runtime_config(self):
            return IRuntimeConfig()

        def create_execution_context(self, runtime_config=None):
            return IExecutionContext(self, runtime_config)

    class IExecutionContext:
        def __init__(self, engine, config):
            self._model, self._specs, self._bound = engine._model, engine._specs, {}
            self._owners = [weakref.ref(engine), engine._runtime, *([config._cache] if config else [])]
            self._steps = [
                _plugin_step(part.node, _specs_of(self._model)) if isinstance(part, OperatorCall) else _dense_step(part)
                for part in cut(self._model)
            ]

        def set_tensor_address(self, name, memory):
            if name not in self._specs or not memory or memory % ALIGNMENT:
                return False
            spec = self._specs[name]
            self._bound[name] = wrap_pointer(memory, spec.shape, np.dtype(spec.dtype), "cpu")
            return True

        def execute_async_v3(self, stream_handle):
            assert all(owner() for owner in self._owners), "the engine, runtime and cache must outlive the context"
            graph = self._model.graph
            addresses = [tensor.data_ptr() for tensor in self._bound.values()]
            aliased = any(addresses.count(self._bound[value.name].data_ptr()) > 1 for value in graph.output)
            if self._bound.keys() != self._specs.keys() or aliased:
                return False
            known = {tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for tensor in graph.initializer}
            known |= {value.name: self._bound[value.name] for value in graph.input}
            for step in self._steps:
                known |= step(known)
            if Control.tamper:
                Control.tamper(known)
            for value in graph.output:
                self._bound[value.name].copy_(known[value.name])
            return not Control.execute_fails

    def _dense_step(piece):
        session = onnxruntime.InferenceSession(piece.SerializeToString(), providers=["CPUExecutionProvider"])

        def run(known):
            values = session.run(None, {value.name: known[value.name].numpy() for value in piece.graph.input})
            return {out.name: torch.from_numpy(v) for out, v in zip(piece.graph.output, values, strict=True)}

        return run

    def _specs_of(model):
        graph = model.graph
        weights = [
            onnx.helper.make_tensor_value_info(each.name, each.data_type, each.dims) for each in graph.initializer
        ]
        return TensorSpec.of_onnx([*weights, *graph.input, *graph.value_info, *graph.output])

    def _parsed(node):
        given = {field.name: onnx.helper.get_attribute_value(field) for field in node.attribute}
        version, namespace = given["plugin_version"].decode(), given["plugin_namespace"].decode()
        creator = lean.get_plugin_registry().get_creator(node.op_type, version, namespace)
        arrays = {field.name: np.array([given[field.name]], np.int32) for field in creator.field_names}
        fields = [lean.PluginField(name, array, lean.PluginFieldType.INT32) for name, array in arrays.items()]
        return creator, creator.create_plugin(node.name, lean.PluginFieldCollection(fields), lean.TensorRTPhase.BUILD)

    def _enqueue(plugin, inputs, output):
        pointers = [tensor.data_ptr() for tensor in inputs], [output.data_ptr()]
        plugin.enqueue(describe(lean, inputs), describe(lean, [output]), *pointers, 0, 0)

    def _time_on_random_bytes(node, specs):
        Control.build_enqueues += 1
        *inputs, output = (specs[name].zeros() for name in (*node.input, *node.output))
        for tensor in (*inputs, output):
            tensor.flatten().view(torch.uint8).random_(generator=torch.Generator().manual_seed(0))
        before = output.numpy().tobytes()
        _enqueue(_parsed(node)[1].clone().attach_to_context(None), inputs, output)
        assert output.numpy().tobytes() == before, "a kernel ran on made-up indices"

    def _plugin_step(node, specs):
        creator, built = _parsed(node)
        loaded = creator.create_plugin(node.name, built.get_fields_to_serialize(), lean.TensorRTPhase.RUNTIME)
        plugin = loaded.attach_to_context(None)

        def run(known):
            Control.enqueues += 1
            _enqueue(plugin, [known[name] for name in node.input], output := specs[node.output[0]].zeros())
            return {node.output[0]: output}

        return run

    Control.classes = [INetworkDefinition, IBuilderConfig, OnnxParser, Builder, Runtime, ICudaEngine, IExecutionContext]
    Control.classes += [ITimingCache, IRuntimeConfig, IRuntimeCache]
    vars(trt).update({name: getattr(lean, name) for name in dir(lean) if "Plugin" in name or name in REAL_NAMES})
    vars(trt).update({double.__name__: double for double in Control.classes})
    trt.BuilderFlag, trt.NetworkDefinitionCreationFlag = rtx.BuilderFlag, rtx.NetworkDefinitionCreationFlag
    trt.__version__, trt.control = lean.__version__, Control
    return trt
