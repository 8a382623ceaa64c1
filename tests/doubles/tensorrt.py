"""A test double for standard TensorRT's builder and runtime, which cannot be installed without a GPU.

Its plugin classes, registry and enums are the real ones. An "engine" is the ONNX graph itself: ONNX Runtime
runs the dense parts on host memory, and custom nodes go through the registered plugin's `enqueue`.
It shows that our calls fit together, and nothing about what TensorRT computes.
"""

from types import ModuleType

import numpy as np
import onnx
import onnxruntime
import torch

from bevperc.backends.cutting import OperatorCall, cut
from bevperc.tensors import TensorSpec
from bevperc_plugins.tensorrt import wrap_pointer

REAL_NAMES = ["ILogger", "nptype", "get_plugin_registry", "PluginField", "PluginFieldCollection", "PluginFieldType"]


def trt_dtype(trt, name):
    return getattr(trt, str(name).removeprefix("torch."))


def describe(trt, tensors):
    descs = [trt.PluginTensorDesc() for _ in tensors]
    for desc, tensor in zip(descs, tensors, strict=True):
        desc.dims, desc.type = trt.Dims(list(tensor.shape)), trt_dtype(trt, tensor.dtype)
    return descs


def make_double(lean, rtx):
    """The module, with switches under `control`. `control.classes` are held to the real ones' names."""
    trt = ModuleType("tensorrt")

    class Control:
        builds = enqueues = stale_loads = 0
        build_error = tamper = None
        execute_fails = False

    class INetworkDefinition:
        pass

    class IBuilderConfig:
        _tf32 = True

        def clear_flag(self, flag):
            self._tf32 &= flag != rtx.BuilderFlag.TF32

    class OnnxParser:
        def __init__(self, network, logger):
            self._network = network

        def parse(self, model):
            assert not onnx.load_from_string(model).functions, "TensorRT 10.3 would build the body, not the plugin"
            self._network._graph = model
            return True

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
            Control.builds += 1
            if Control.build_error:
                return self._logger.log(lean.ILogger.ERROR, Control.build_error)
            return memoryview(network._graph)

    class Runtime:
        def __init__(self, logger):
            pass

        def deserialize_cuda_engine(self, serialized_engine):
            if Control.stale_loads:
                Control.stale_loads -= 1
                return None
            return ICudaEngine(onnx.load_from_string(serialized_engine))

    class ICudaEngine:
        def __init__(self, model):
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

        def create_execution_context(self):
            return IExecutionContext(self)

    class IExecutionContext:
        def __init__(self, engine):
            self._engine, self._bound = engine, {}
            inner = TensorSpec.of_onnx(engine._model.graph.value_info)
            self._steps = [
                _plugin_step(part.node, inner) if isinstance(part, OperatorCall) else _dense_step(part)
                for part in cut(engine._model)
            ]

        def set_tensor_address(self, name, memory):
            spec = self._engine._specs[name]
            self._bound[name] = wrap_pointer(memory, spec.shape, np.dtype(spec.dtype), "cpu")
            return True

        def execute_async_v3(self, stream_handle):
            graph = self._engine._model.graph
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

    def _plugin_step(node, specs):
        given = {field.name: onnx.helper.get_attribute_value(field) for field in node.attribute}
        version, namespace = given["plugin_version"].decode(), given["plugin_namespace"].decode()
        creator = lean.get_plugin_registry().get_creator(node.op_type, version, namespace)
        arrays = {field.name: np.array([given[field.name]], np.int32) for field in creator.field_names}
        fields = [lean.PluginField(name, array, lean.PluginFieldType.INT32) for name, array in arrays.items()]
        plugin = creator.create_plugin(node.name, lean.PluginFieldCollection(fields), lean.TensorRTPhase.RUNTIME)

        def run(known):
            Control.enqueues += 1
            inputs, output = [known[name] for name in node.input], specs[node.output[0]].zeros()
            pointers = [tensor.data_ptr() for tensor in inputs], [output.data_ptr()]
            plugin.enqueue(describe(lean, inputs), describe(lean, [output]), *pointers, 0, 0)
            return {node.output[0]: output}

        return run

    Control.classes = [INetworkDefinition, IBuilderConfig, OnnxParser, Builder, Runtime, ICudaEngine, IExecutionContext]
    vars(trt).update({name: getattr(lean, name) for name in dir(lean) if "IPlugin" in name or name in REAL_NAMES})
    vars(trt).update({double.__name__: double for double in Control.classes})
    trt.BuilderFlag, trt.NetworkDefinitionCreationFlag = rtx.BuilderFlag, rtx.NetworkDefinitionCreationFlag
    trt.__version__, trt.control = lean.__version__, Control
    return trt
