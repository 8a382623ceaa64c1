"""A graph in the form that ONNX Runtime's CPU provider runs fastest."""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

KEEPS_SIGN = ("MaxPool", "QuantizeLinear", "DequantizeLinear")
GELU = ("Div", "Erf", "Add", "Mul", "Mul")  # As PyTorch exports it.


def rewrite_for_cpu(model: onnx.ModelProto) -> None:
    """In place."""
    for rewrite in (widen, _unsign, _split_biases, _fuse_gelus):
        rewrite(model)
    graph = model.graph
    read = {name for node in graph.node for name in node.input}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in read:  # Or it would log a warning for each.
            del graph.initializer[index]


def widen(model: onnx.ModelProto) -> None:
    """fp16 to fp32. The provider computes in fp32 anyway, but would cast around every layer."""
    graph = model.graph
    attributes = [(node, attribute) for node in graph.node for attribute in node.attribute]
    for tensor in (*graph.initializer, *(attribute.t for _, attribute in attributes)):
        if tensor.data_type == TensorProto.FLOAT16:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for value in (*graph.input, *graph.value_info, *graph.output):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    for node, attribute in attributes:
        if (node.op_type, attribute.name, attribute.i) == ("Cast", "to", TensorProto.FLOAT16):
            attribute.i = TensorProto.FLOAT


def _unsign(model: onnx.ModelProto) -> None:
    """int8 activations to uint8 at the same scale. TensorRT takes only the first, and x86 likes the second.

    A ReLU's output gets zero point 0, with which the ReLU folds into the layer before it.
    """
    graph = model.graph
    never_negative: set[str] = set()
    zero_points: dict[str, str] = {}
    for node in graph.node:
        if node.op_type == "Relu" or (node.op_type in KEEPS_SIGN and node.input[0] in never_negative):
            never_negative.update(node.output)
        if node.op_type == "QuantizeLinear":
            node.input[2] = zero_points[node.output[0]] = "uint8_0" if node.input[0] in never_negative else "uint8_128"
        elif node.op_type == "DequantizeLinear" and node.input[0] in zero_points:
            node.input[2] = zero_points[node.input[0]]
    for name in sorted(set(zero_points.values())):
        graph.initializer.append(numpy_helper.from_array(np.array(name.removeprefix("uint8_"), np.uint8), name))
    for value in graph.value_info:
        if value.name in zero_points:
            value.type.tensor_type.elem_type = TensorProto.UINT8


def _split_biases(model: onnx.ModelProto) -> None:
    """An int8 Gemm's bias into an Add of its own. With a float bias, the Gemm would run in fp32."""
    graph = model.graph
    dequantized = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Gemm" and len(node.input) == 3 and node.input[1] in dequantized:
            output, node.output[0] = node.output[0], f"{node.output[0]}/unbiased"
            graph.node.insert(index + 1, onnx.helper.make_node("Add", [node.output[0], node.input.pop()], [output]))


def _fuse_gelus(model: onnx.ModelProto) -> None:
    """The provider has one kernel for these five nodes, but does not know them in this order."""
    nodes = model.graph.node
    for index in reversed(range(len(nodes) - len(GELU) + 1)):
        run = nodes[index : index + len(GELU)]
        if tuple(node.op_type for node in run) == GELU and (source := run[0].input[0]) in run[-1].input:
            fused = onnx.helper.make_node("Gelu", [source], [run[-1].output[0]], domain="com.microsoft")
            del nodes[index : index + len(GELU)]
            nodes.insert(index, fused)
    if any(node.domain == "com.microsoft" for node in nodes):
        model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
