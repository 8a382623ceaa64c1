"""int8 as TensorRT takes it: symmetric Q/DQ nodes, with weights scaled by output channel and biases left alone."""

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from bevperc.export.calibration import LEVELS, Step
from bevperc.tensors import TensorSpec

OPSET = 19  # The first whose Q/DQ take fp16. No operator of ours means anything else in it.
# Narrower layers are bound by memory, or are a network's last, whose error nothing averages out.
SHORTEST_SUM, FEWEST_OUTPUTS = 32, 32
FEWEST_MATRIX_OPERATIONS = 2e8  # A matrix product has to quantize its own input, which only a large one repays.
MOST_NOISE = 0.05  # A tensor with outliers, as transformers have, would lose more. Its layer stays fp16.
SMALLEST_SCALE = 2.0**-20


class Quantizer:
    """For one stage's fp16 graph."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model, graph = model, model.graph
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        shaped = graph if graph.value_info else onnx.shape_inference.infer_shapes(model, data_prop=True).graph
        self._specs = TensorSpec.of_onnx([*shaped.input, *shaped.value_info, *shaped.output])
        self._readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in graph.node:
            for name in node.input:
                self._readers[name].append(node)

    def tensors(self) -> set[str]:
        """The activations that calibration must measure."""
        return self._plan(None)[1]

    def quantize(self, steps: Mapping[str, Step]) -> int:
        """Rewrite the graph, and return how many layers are now int8."""
        (layers, tensors), graph = self._plan(steps), self._model.graph
        nodes: list[NodeProto] = []
        made: set[str] = set()
        for node in graph.node:
            is_layer = node.output[0] in layers
            for index, name in enumerate(node.input):
                # What a convolution gives stays in int8. A matrix product's input is quantized for it alone.
                if name in tensors and (is_layer or name in self._kept_in_int8):
                    node.input[index] = f"{name}/rounded"
                    nodes += [] if name in made else self._rounding(name, steps[name].size)
                    made.add(name)
            if is_layer:
                nodes.append(self._int8_weight(node))
            nodes.append(node)
        for output in (value.name for value in graph.output if value.name in self._kept_in_int8):
            nodes += [] if output in made else self._rounding(output, steps[output].size)
            for names in (names for node in nodes for names in (node.input, node.output)):
                names[:] = [f"{name}/unrounded" if name == output else name for name in names]
            nodes.append(helper.make_node("Identity", [f"{output}/rounded"], [output]))
        read = {name for node in nodes for name in node.input}
        initializers = [tensor for tensor in graph.initializer if tensor.name in read]
        del graph.node[:], graph.initializer[:]
        graph.node.extend(nodes)
        graph.initializer.extend(initializers)
        for owner in (self._model, *self._model.functions):
            for opset in (opset for opset in owner.opset_import if not opset.domain):
                opset.version = OPSET
        return len(layers)

    def _plan(self, steps: Mapping[str, Step] | None) -> tuple[set[str], set[str]]:
        """The layers to quantize, by their outputs' names, and the activations."""

        def bearable(*names: str) -> bool:
            return steps is None or all(name in steps and steps[name].noise <= MOST_NOISE for name in names)

        layers, inputs = set(), set()
        self._kept_in_int8: set[str] = set()
        for node in self._model.graph.node:
            kept = self._kept_in_int8
            if node.op_type == "Conv" and self._pays(node) and bearable(node.input[0], end := self._activated(node)):
                layers.add(node.output[0])
                inputs.add(node.input[0])
                kept.add(end)
            elif node.op_type in ("MatMul", "Gemm") and self._pays(node) and bearable(node.input[0]):
                layers.add(node.output[0])
                inputs.add(node.input[0])
            elif (
                self._joins_maps(node)
                and kept & set(node.input)
                and bearable(*node.input, end := self._activated(node))
            ):
                kept.update((*node.input, end))
        return layers, inputs | self._kept_in_int8

    def _pays(self, node: NodeProto) -> bool:
        weight = self._weights.get(node.input[1])
        if weight is None or weight.data_type != onnx.TensorProto.FLOAT16 or node.input[0] in self._weights:
            return False
        outputs = weight.dims[_output_axis(node)]
        length = math.prod(weight.dims) // outputs
        if length < SHORTEST_SUM or outputs < FEWEST_OUTPUTS:
            return False
        readers = {reader.op_type for reader in self._readers[node.output[0]]}
        if node.op_type == "Conv":  # A lone 1x1 gives logits, which want their precision.
            return bool(readers) and (weight.dims[2] > 1 or bool(readers & {"Relu", "Add"}))
        size = math.prod(self._specs[node.output[0]].shape)
        return len(weight.dims) == 2 and 2 * length * size >= FEWEST_MATRIX_OPERATIONS

    def _joins_maps(self, node: NodeProto) -> bool:
        return node.op_type == "Add" and not self._weights.keys() & set(node.input)

    def _activated(self, node: NodeProto) -> str:
        """The node's output, or that of a ReLU which is all that reads it."""
        readers = self._readers[node.output[0]]
        return readers[0].output[0] if [reader.op_type for reader in readers] == ["Relu"] else node.output[0]

    def _rounding(self, name: str, step: float) -> list[NodeProto]:
        parameters = self._parameters(name, np.array(max(step, SMALLEST_SCALE), np.float16))
        # Cutting the graph needs the type of whatever passes between its pieces.
        graph = self._model.graph
        if declared := next((value for value in (*graph.input, *graph.value_info) if value.name == name), None):
            graph.value_info.append(onnx.ValueInfoProto(name=f"{name}/rounded", type=declared.type))
        return [
            helper.make_node("QuantizeLinear", [name, *parameters], [f"{name}/int8"]),
            helper.make_node("DequantizeLinear", [f"{name}/int8", *parameters], [f"{name}/rounded"]),
        ]

    def _int8_weight(self, layer: NodeProto) -> NodeProto:
        """The layer's own copy: ONNX Runtime cannot rewrite one that is shared."""
        weight = numpy_helper.to_array(self._weights[layer.input[1]]).astype(np.float32)
        name, axis = f"{layer.output[0]}/weight", _output_axis(layer)
        layer.input[1] = f"{name}/rounded"
        others = tuple(index for index in range(weight.ndim) if index != axis)
        scales = np.maximum(np.abs(weight).max(others, keepdims=True) / LEVELS, SMALLEST_SCALE).astype(np.float16)
        integers = np.rint(weight / scales).clip(-LEVELS, LEVELS).astype(np.int8)
        self._model.graph.initializer.append(numpy_helper.from_array(integers, f"{name}/int8"))
        inputs = [f"{name}/int8", *self._parameters(name, scales.ravel())]
        return helper.make_node("DequantizeLinear", inputs, [f"{name}/rounded"], axis=axis)

    def _parameters(self, name: str, scale: np.ndarray) -> list[str]:
        arrays = {f"{name}/scale": scale, f"{name}/zero": np.zeros_like(scale, np.int8)}
        self._model.graph.initializer.extend(numpy_helper.from_array(array, key) for key, array in arrays.items())
        return list(arrays)


def _output_axis(layer: NodeProto) -> int:
    transposed = any(attribute.name == "transB" and attribute.i for attribute in layer.attribute)
    return 0 if layer.op_type == "Conv" or transposed else 1
