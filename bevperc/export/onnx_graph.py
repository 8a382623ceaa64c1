"""One stage as one ONNX graph, with a standard body for each custom node."""

import logging
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import onnx
import onnxscript.optimizer
import torch
from onnxscript import ir
from torch import Tensor, nn

from bevperc.models.base import Stage
from bevperc.tensors import IR_VERSION, Specs, TensorSpec, with_batch
from bevperc_plugins import DOMAIN, OPERATORS, VERSION, Operator

OPSET = 18  # Within what TensorRT 10.3 parses.
FOLD_LIMIT = 2**23  # Elements. Takes in every weight, so that slices and transposes of them fold too.


def to_onnx(stage: Stage, inputs: Specs) -> onnx.ModelProto:
    if stage.per_camera or stage.row_sizes:
        # It is traced for any number of rows, which takes an example of two, and then declared for its own.
        pairs = {name: TensorSpec(spec.dtype, (2, *spec.shape[1:])) for name, spec in inputs.items()}
        model = _trace(_InOrder(stage), pairs, stage.outputs, any_batch=True)
        return with_batch(model, next(iter(inputs.values())).shape[0])
    model = _trace(_InOrder(stage), inputs, stage.outputs)
    _attach_bodies(model)
    return model


class _InOrder(nn.Module):
    """A stage with its tensors in the order of its `inputs` and `outputs`, as the exporter takes them."""

    def __init__(self, stage: Stage) -> None:
        super().__init__()
        self.stage = stage

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.stage.run(dict(zip(self.stage.inputs, inputs, strict=True))).values())


def _trace(module: nn.Module, inputs: Specs, outputs: Sequence[str], *, any_batch: bool = False) -> onnx.ModelProto:
    batch = {0: torch.export.Dim.DYNAMIC}
    with _quietly():
        program = torch.onnx.export(
            module.eval(),
            tuple(spec.zeros() for spec in inputs.values()),  # Shapes never depend on data.
            input_names=list(inputs),
            output_names=list(outputs),
            opset_version=OPSET,
            dynamic_shapes=(tuple(batch for _ in inputs),) if any_batch else None,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
        assert program is not None
        onnxscript.optimizer.optimize(program.model, input_size_limit=FOLD_LIMIT, output_size_limit=FOLD_LIMIT)
    for node in program.model.graph:
        node.metadata_props.clear()  # Stack traces, with this machine's paths in them.
    program.model.ir_version = IR_VERSION
    return ir.to_proto(program.model)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns about its own internals, such as torchvision's absence."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


class _Call(NamedTuple):
    """What a function body depends on."""

    operator: Operator
    inputs: tuple[TensorSpec, ...]
    attributes: tuple[tuple[str, int], ...]


class _References(nn.Module):
    """Several calls side by side, since each trace has a second's overhead."""

    def __init__(self, calls: Sequence[_Call]) -> None:
        super().__init__()
        self.calls = calls

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        rest = iter(inputs)
        return tuple(
            call.operator.reference(*[next(rest) for _ in call.inputs], **dict(call.attributes)) for call in self.calls
        )


def _attach_bodies(model: onnx.ModelProto) -> None:
    """Give each custom node its operator's reference as a function, so that stock tools can run the file.

    A body has its shapes traced in, so nodes that differ in shape or attributes get different domains.
    (ONNX has overloads for this, but ONNX Runtime 1.23 ignores them.)
    """
    graph = model.graph
    weights = [onnx.helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in graph.initializer]
    specs = TensorSpec.of_onnx([*weights, *graph.input, *graph.value_info, *graph.output])
    callers: dict[_Call, list[onnx.NodeProto]] = defaultdict(list)
    for node in (node for node in graph.node if node.domain == DOMAIN):
        operator, inputs = OPERATORS[node.op_type], tuple(specs[name] for name in node.input)
        callers[_Call(operator, inputs, tuple(operator.attributes_of(node).items()))].append(node)
    if not callers:
        return
    arguments = [
        {f"input_{n}_{index}": spec for index, spec in enumerate(call.inputs)} for n, call in enumerate(callers)
    ]
    all_arguments = {name: spec for own in arguments for name, spec in own.items()}
    outputs = [f"output_{n}" for n in range(len(callers))]
    bodies = onnx.utils.Extractor(_trace(_References(list(callers)), all_arguments, outputs))
    for n, nodes in enumerate(callers.values()):
        domain = f"{DOMAIN}.{n}" if n else DOMAIN
        model.functions.append(_as_function(bodies.extract_model(list(arguments[n]), [outputs[n]]), nodes[0], domain))
        model.opset_import.extend([onnx.helper.make_opsetid(domain, VERSION)] if n else [])
        for node in nodes:
            node.domain = domain


def _as_function(body: onnx.ModelProto, caller: onnx.NodeProto, domain: str) -> onnx.FunctionProto:
    constants = [
        onnx.helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in body.graph.initializer
    ]
    return onnx.helper.make_function(
        domain,
        caller.op_type,
        inputs=[value.name for value in body.graph.input],
        outputs=[value.name for value in body.graph.output],
        nodes=[*constants, *body.graph.node],
        opset_imports=list(body.opset_import),
        attributes=[field.name for field in caller.attribute],
    )
