"""Cuts a stage's graph at its custom nodes, for backends that must run those between dense pieces."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import onnx
import torch

from bevperc.steps import run_steps, spent_after
from bevperc.tensors import Runner, Tensors
from bevperc_plugins import OPERATORS, is_custom


@dataclass(frozen=True)
class OperatorCall:
    node: onnx.NodeProto
    constants: dict[str, onnx.TensorProto]

    def runner(self, device: torch.device) -> Runner:
        operator = OPERATORS[self.node.op_type]
        attributes = operator.attributes_of(self.node)
        inputs, (output,) = list(self.node.input), self.node.output
        constants = {
            name: torch.tensor(onnx.numpy_helper.to_array(value), device=device)
            for name, value in self.constants.items()
        }

        def run(tensors: Tensors) -> Tensors:
            known = {**tensors, **constants}
            return {output: operator(*(known[name] for name in inputs), **attributes)}

        return run


Part = onnx.ModelProto | OperatorCall


def cut(model: onnx.ModelProto) -> list[Part]:
    """Standard ONNX pieces and the operator calls between them, in running order.

    A dense node joins the earliest piece that can hold it. Constants, and the nodes that dequantize them, are copied
    to each piece that reads them.
    """
    graph = model.graph
    if not any(is_custom(node.domain) for node in graph.node):
        return [model]
    constants = {tensor.name: tensor for tensor in graph.initializer}
    dequantized = {n.output[0]: n for n in graph.node if n.op_type == "DequantizeLinear" and n.input[0] in constants}
    # Even steps are dense pieces, and odd steps the operators between them.
    step_of = dict.fromkeys([*constants, *dequantized, *(value.name for value in graph.input)], 0)
    steps: dict[int, list[onnx.NodeProto]] = {}
    for node in (node for node in graph.node if node.output[0] not in dequantized):
        step = max((step_of[name] for name in node.input if name), default=0)
        if step % 2 != is_custom(node.domain):
            step += 1
        steps.setdefault(step, []).append(node)
        step_of |= dict.fromkeys(node.output, step)

    wanted = {value.name for value in graph.output}
    parts: list[Part] = []
    for step, nodes in sorted(steps.items(), reverse=True):
        if step % 2:
            parts += [
                OperatorCall(node, {name: constants[name] for name in node.input if name in constants})
                for node in reversed(nodes)
            ]
        else:
            weights = {name: dequantized[name] for node in nodes for name in node.input if name in dequantized}
            parts.append(_piece(model, [*weights.values(), *nodes], wanted - weights.keys()))
        wanted.update(name for node in nodes for name in node.input)
    return parts[::-1]


def _piece(model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto], wanted: set[str]) -> onnx.ModelProto:
    graph = model.graph
    values = {value.name: value for value in (*graph.input, *graph.value_info, *graph.output)}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    made = dict.fromkeys(name for node in nodes for name in node.output)
    read = dict.fromkeys(name for node in nodes for name in node.input if name and name not in made)
    piece = onnx.helper.make_graph(
        nodes,
        graph.name,
        inputs=[values[name] for name in read if name not in constants],
        outputs=[values[name] for name in made if name in wanted],
        initializer=[constants[name] for name in read if name in constants],
    )
    opsets = [opset for opset in model.opset_import if not is_custom(opset.domain)]
    return onnx.helper.make_model(piece, opset_imports=opsets, ir_version=model.ir_version)


class _Wiring(NamedTuple):
    inputs: list[str]
    outputs: list[str]


def _wiring(part: Part) -> _Wiring:
    if isinstance(part, OperatorCall):
        return _Wiring([name for name in part.node.input if name not in part.constants], list(part.node.output))
    return _Wiring([value.name for value in part.graph.input], [value.name for value in part.graph.output])


def chain(
    parts: Sequence[Part], outputs: Sequence[str], load_piece: Callable[[onnx.ModelProto], Runner], device: torch.device
) -> Runner:
    spent = spent_after(dict(enumerate(map(_wiring, parts))), kept=outputs)
    runners = dict(
        enumerate(each.runner(device) if isinstance(each, OperatorCall) else load_piece(each) for each in parts)
    )

    def run(tensors: Tensors) -> Tensors:
        known = run_steps(runners, tensors, spent)
        return {name: known[name] for name in outputs}

    return run
