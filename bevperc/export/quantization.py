"""int8 as TensorRT takes it: symmetric Q/DQ nodes, with weights scaled by output channel and biases left alone."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, helper, numpy_helper

from bevperc.backends.cpu_graph import OUTPUT_SCALE
from bevperc.export.calibration import LEVELS, Scale
from bevperc.tensors import TensorSpec

OPSET = 19  # The first whose Q/DQ take fp16. No operator of ours means anything else in it.
# Narrower layers are bound by memory, or are a network's first or last, whose error nothing averages out.
MIN_INPUTS, MIN_OUTPUTS = 16, 32
MIN_MATRIX_OPERATIONS = 1e8  # A matrix product has to quantize its own input, which only a large one repays.
MAX_NOISE = 0.05  # A tensor with outliers, as transformers have, would lose more. Its layer stays fp16.
SMALLEST_SCALE = 2.0**-20


class Quantizer:
    """For one stage's fp16 graph. A layer goes by the name of its output."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model, graph = model, model.graph
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        shaped = graph if graph.value_info else onnx.shape_inference.infer_shapes(model, data_prop=True).graph
        self._specs = TensorSpec.of_onnx([*shaped.input, *shaped.value_info, *shaped.output])
        self._readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in graph.node:
            for name in node.input:
                self._readers[name].append(node)
        self.candidates = {node.output[0]: node for node in graph.node if self._pays(node)}

    def tensors(self) -> set[str]:
        """The activations that calibration must measure."""
        harmless: dict[str, Scale] = defaultdict(lambda: Scale(1, 0))
        return {node.input[0] for node in self.candidates.values()} | self._kept_in_int8(harmless, self.candidates)

    def layers(self, scales: Mapping[str, Scale]) -> list[str]:
        """In running order, those that gain from int8 and whose own tensors bear it."""
        return [
            name
            for name, node in self.candidates.items()
            if _bearable(scales, node.input[0], *[self._activated(node)] * (node.op_type == "Conv"))
        ]

    def operations(self, layers: Collection[str]) -> int:
        return sum(self._operations(self.candidates[name]) for name in layers)

    def quantized(self, scales: Mapping[str, Scale], layers: Collection[str]) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        graph, kept = model.graph, self._kept_in_int8(scales, layers)
        summed = self._summed_in_place(layers)
        kept -= summed
        nodes: list[NodeProto] = []
        made: set[str] = set()

        def rounded(name: str) -> str:
            nodes.extend([] if name in made else _rounding(graph, name, scales[name].size))
            made.add(name)
            return f"{name}/rounded"

        for node in graph.node:
            node.input[:] = [rounded(name) if name in kept else name for name in node.input]
            if node.output[0] in layers:
                node.input[0] = rounded(self.candidates[node.output[0]].input[0])
                nodes.append(_int8_weight(graph, node, self._weights[node.input[1]]))
            if (name := node.output[0]) in summed:
                node.metadata_props.add(key=OUTPUT_SCALE, value=str(max(scales[name].size, SMALLEST_SCALE)))
            nodes.append(node)
        for output in (value.name for value in graph.output if value.name in kept):
            last = helper.make_node("Identity", [rounded(output)], [output])
            for names in (names for node in nodes for names in (node.input, node.output)):
                names[:] = [f"{name}/unrounded" if name == output else name for name in names]
            nodes.append(last)

        read = {name for node in nodes for name in node.input}
        initializers = [tensor for tensor in graph.initializer if tensor.name in read]
        del graph.node[:], graph.initializer[:]
        graph.node.extend(nodes)
        graph.initializer.extend(initializers)
        for opset in (opset for owner in (model, *model.functions) for opset in owner.opset_import if not opset.domain):
            opset.version = OPSET
        return model

    def _kept_in_int8(self, scales: Mapping[str, Scale], layers: Collection[str]) -> set[str]:
        """What convolutions give, and sums of that. A matrix product's input is quantized for it alone."""
        kept: set[str] = set()
        for node in self._model.graph.node:
            if node.op_type == "Conv" and node.output[0] in layers:
                kept.add(self._activated(node))
            elif node.op_type == "Add" and kept & set(node.input) and not self._weights.keys() & set(node.input):
                joined = *node.input, self._activated(node)
                kept.update(joined if _bearable(scales, *joined) else ())
        return kept

    def _summed_in_place(self, layers: Collection[str]) -> set[str]:
        """For each Add, a convolution that only it reads. TensorRT fuses the two, unless Q/DQ nodes part them."""
        outputs, summed = {value.name for value in self._model.graph.output}, {}
        for name in (name for name in self.candidates if name in layers and name not in outputs):
            if self.candidates[name].op_type == "Conv" and [node.op_type for node in self._readers[name]] == ["Add"]:
                summed[self._readers[name][0].output[0]] = name
        return set(summed.values())

    def _pays(self, node: NodeProto) -> bool:
        weight = self._weights.get(node.input[1]) if node.op_type in ("Conv", "MatMul", "Gemm") else None
        if weight is None or weight.data_type != onnx.TensorProto.FLOAT16 or node.input[0] in self._weights:
            return False
        inputs, outputs = weight.dims[1 - _output_axis(node)], weight.dims[_output_axis(node)]
        if inputs < MIN_INPUTS or outputs < MIN_OUTPUTS:
            return False
        if node.op_type == "Conv":  # A lone 1x1 gives logits, which want their precision.
            return weight.dims[2] > 1 or any(each.op_type in ("Relu", "Add") for each in self._readers[node.output[0]])
        return len(weight.dims) == 2 and self._operations(node) >= MIN_MATRIX_OPERATIONS

    def _operations(self, layer: NodeProto) -> int:
        sizes = self._weights[layer.input[1]].dims
        return 2 * math.prod(sizes) // sizes[_output_axis(layer)] * math.prod(self._specs[layer.output[0]].shape)

    def _activated(self, node: NodeProto) -> str:
        """The node's output, or that of a ReLU which is all that reads it."""
        readers = self._readers[node.output[0]]
        return readers[0].output[0] if [reader.op_type for reader in readers] == ["Relu"] else node.output[0]


def _bearable(scales: Mapping[str, Scale], *names: str) -> bool:
    return all(scales[name].noise <= MAX_NOISE for name in names)


def _rounding(graph: GraphProto, name: str, scale: float) -> list[NodeProto]:
    parameters = _parameters(graph, name, np.array(max(scale, SMALLEST_SCALE), np.float16))
    # Cutting the graph needs the type of whatever passes between its pieces.
    if declared := next((value for value in (*graph.input, *graph.value_info) if value.name == name), None):
        graph.value_info.append(onnx.ValueInfoProto(name=f"{name}/rounded", type=declared.type))
    return [
        helper.make_node("QuantizeLinear", [name, *parameters], [f"{name}/int8"]),
        helper.make_node("DequantizeLinear", [f"{name}/int8", *parameters], [f"{name}/rounded"]),
    ]


def _int8_weight(graph: GraphProto, layer: NodeProto, original: onnx.TensorProto) -> NodeProto:
    """The layer's own copy: ONNX Runtime cannot rewrite one that is shared."""
    weight = numpy_helper.to_array(original).astype(np.float32)
    name, axis = f"{layer.output[0]}/weight", _output_axis(layer)
    others = tuple(index for index in range(weight.ndim) if index != axis)
    scales = np.maximum(np.abs(weight).max(others, keepdims=True) / LEVELS, SMALLEST_SCALE).astype(np.float16)
    integers = np.rint(weight / scales).clip(-LEVELS, LEVELS).astype(np.int8)
    graph.initializer.append(numpy_helper.from_array(integers, f"{name}/int8"))
    layer.input[1] = f"{name}/rounded"
    inputs = [f"{name}/int8", *_parameters(graph, name, scales.ravel())]
    return helper.make_node("DequantizeLinear", inputs, [layer.input[1]], axis=axis)


def _parameters(graph: GraphProto, name: str, scale: np.ndarray) -> list[str]:
    arrays = {f"{name}/scale": scale, f"{name}/zero": np.zeros_like(scale, np.int8)}
    graph.initializer.extend(numpy_helper.from_array(array, key) for key, array in arrays.items())
    return list(arrays)


def _output_axis(layer: NodeProto) -> int:
    transposed = any(attribute.name == "transB" and attribute.i for attribute in layer.attribute)
    return 0 if layer.op_type == "Conv" or transposed else 1
