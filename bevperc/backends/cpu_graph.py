"""A graph in the form that ONNX Runtime's CPU provider runs fastest."""

import math
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxscript import ir
from onnxscript.rewriter.pattern import Constant, RewriteRule

from bevperc.backends.rewriting import attention, large_attention_rule, rewritten

KEEPS_SIGN = ("MaxPool", "QuantizeLinear", "DequantizeLinear")
OUTPUT_SCALE = "bevperc.output_scale"  # In the metadata of an int8 convolution whose output the graph leaves unrounded.


def rewrite_for_cpu(model: onnx.ModelProto) -> onnx.ModelProto:
    """It uses up `model`."""
    for rewrite in (widen, _round_before_sums, _unsign):
        rewrite(model)
    rules = {"Erf": GELU, "Softmax": large_attention_rule(_head_by_head), "DequantizeLinear": BIAS_APART}
    model = rewritten(model, rules)
    graph = model.graph
    read = {name for node in graph.node for name in node.input}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in read:  # Or it would log a warning for each.
            del graph.initializer[index]
    return model


def widen(model: onnx.ModelProto) -> onnx.ModelProto:
    """fp16 to fp32, in place. The provider computes in fp32 anyway, but would cast around every layer."""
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
    return model


def _round_before_sums(model: onnx.ModelProto) -> None:
    """TensorRT adds a skip inside the convolution before it. The provider's int8 convolution must give int8."""
    graph = model.graph
    for index, node in reversed(list(enumerate(graph.node))):
        for entry in (entry for entry in node.metadata_props if entry.key == OUTPUT_SCALE):
            name, node.output[0] = node.output[0], f"{node.output[0]}/unrounded"
            scale, integers = f"{name}/scale", f"{name}/int8"
            graph.initializer.append(numpy_helper.from_array(np.array(entry.value, np.float32), scale))
            # `_unsign` gives both their zero point.
            graph.node.insert(index + 1, helper.make_node("QuantizeLinear", [node.output[0], scale, ""], [integers]))
            graph.node.insert(index + 2, helper.make_node("DequantizeLinear", [integers, scale, ""], [name]))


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


def _head_by_head(op: Any, q: ir.Value, k: ir.Value, v: ir.Value) -> Any:
    """The provider stores an attention's logits whole, twice. One head's take a fraction of the memory."""
    assert q.shape is not None
    heads = q.shape[1]
    if heads == 1:
        return None
    split = (op.Split(each, axis=1, num_outputs=heads, _outputs=heads) for each in (q, k, v))
    return op.Concat(*(attention(op, *head) for head in zip(*split, strict=True)), axis=1)


def _gelu(op: Any, x: Any) -> Any:
    """As PyTorch exports it. The provider has one kernel for these five nodes, but does not know them in this order."""
    root_two = Constant(math.sqrt(2), rel_tol=1e-3)  # It may have been rounded to fp16.
    return op.Mul(x, op.Mul(0.5, op.Add(op.Erf(op.Div(x, root_two)), 1.0)))


def _int8_product(op: Any, x: Any, weight: Any, bias: Any) -> Any:
    """With a float bias among its inputs, the provider would run it in fp32."""
    return op.Gemm(x, weight, bias, _outputs=["product"])


def _is_dequantized(context: Any, weight: ir.Value, **values: ir.Value) -> bool:
    return (source := weight.producer()) is not None and source.op_type == "DequantizeLinear"


def _product_then_bias(op: Any, x: ir.Value, weight: ir.Value, bias: ir.Value, product: Any) -> Any:
    return op.Add(op.Gemm(x, weight, **product.producer().attributes), bias)


GELU = RewriteRule(_gelu, lambda op, x: op.Gelu(x, _domain="com.microsoft", _version=1))
BIAS_APART = RewriteRule(_int8_product, _product_then_bias, _is_dequantized)
