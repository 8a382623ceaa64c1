"""Bringing the decoder's graph in a format 1 bundle up to date."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bevperc.tensors import TensorSpec
from bevperc_plugins import deformable_aggregate


def scale_by_live_cameras(model: onnx.ModelProto) -> None:
    """In place, multiplies what each aggregation samples by the share of the cameras that are live.

    That format does not record how many cameras training had, so they are taken to be the bundle's.
    """
    graph = model.graph
    cameras = TensorSpec.of_onnx(graph.input)["projections"].shape[0]
    declared = {value.name: value.type for value in (*graph.input, *graph.value_info)}
    dtype = declared["features"].tensor_type.elem_type
    constants = {
        "live/axes": np.array([1, 2]),
        "live/zero": np.float32(0),
        "live/cameras": np.array([cameras], np.float32),
    }
    graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items())
    graph.value_info.append(helper.make_tensor_value_info("live/share", dtype, [1]))
    nodes = [
        helper.make_node("Abs", ["projections"], ["live/magnitudes"]),
        helper.make_node("ReduceMax", ["live/magnitudes", "live/axes"], ["live/largest"], keepdims=0),
        helper.make_node("Greater", ["live/largest", "live/zero"], ["live/flags"]),
        helper.make_node("Cast", ["live/flags"], ["live/ones"], to=TensorProto.FLOAT),
        helper.make_node("ReduceSum", ["live/ones"], ["live/count"]),
        helper.make_node("Div", ["live/count", "live/cameras"], ["live/ratio"]),
        helper.make_node("Cast", ["live/ratio"], ["live/share"], to=dtype),
    ]
    for node in graph.node:
        nodes.append(node)
        if node.op_type == deformable_aggregate.name:
            scaled, node.output[0] = node.output[0], f"{node.output[0]}/unscaled"
            graph.value_info.append(onnx.ValueInfoProto(name=node.output[0], type=declared[scaled]))
            nodes.append(helper.make_node("Mul", [node.output[0], "live/share"], [scaled]))
    del graph.node[:]
    graph.node.extend(nodes)
