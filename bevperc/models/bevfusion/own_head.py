"""A user's own ONNX file as one more stage: checked, and renamed to fit beside ours."""

from collections.abc import Iterator
from pathlib import Path
from typing import get_args

import numpy as np
import onnx
import onnx.inliner
import onnxruntime
from onnx import helper

from bevperc.errors import ConfigError
from bevperc.models.bevfusion.fuser_heads import FEATURES, OWN_PREFIX
from bevperc.models.bevfusion.head_config import OwnHeadConfig, OwnMap
from bevperc.tensors import IR_VERSION, DType, TensorSpec

MAX_BYTES = 2**30
SHAPED_BY_DATA = {"NonZero", "NonMaxSuppression", "Compress", "Unique"}


def import_head(head: OwnHeadConfig, features: TensorSpec) -> onnx.ModelProto:
    """Its input is then `FEATURES`, and its outputs `map` and its own names after `OWN_PREFIX`."""
    if head.onnx is None:
        raise ConfigError("own_head.onnx is missing. Give the path of the head's ONNX file.")
    try:
        model = _load(Path(head.onnx))
        _fit_input(model.graph, features)
        model = onnx.compose.add_prefix(model, OWN_PREFIX)
        _rename_input(model.graph)
        _declare_outputs(model, features)
        if head.map:
            _make_map(model.graph, head.map)
    except ConfigError as error:
        raise ConfigError(f"own_head.onnx, {head.onnx}: {error}") from error
    return model


def _load(file: Path) -> onnx.ModelProto:
    if not file.is_file() or file.stat().st_size > MAX_BYTES:
        raise ConfigError("It is not a file of at most 1 GB.")
    try:
        model = onnx.inliner.inline_local_functions(onnx.load(file, "protobuf"))
        if foreign := {node.op_type for node in _nodes(model.graph) if node.domain not in ("", "ai.onnx")}:
            raise ConfigError(f"{', '.join(sorted(foreign))} is not standard ONNX, and a bundle never imports code.")
        onnx.checker.check_model(model)
    except ConfigError:
        raise
    except Exception as error:  # Protobuf's and ONNX's errors share no other base.
        raise ConfigError(f"It is not a valid ONNX file: {error}") from error
    if varying := SHAPED_BY_DATA & {node.op_type for node in _nodes(model.graph)}:
        raise ConfigError(
            f"The shape of its {', '.join(sorted(varying))} depends on the data. Export the head without it."
        )
    model.ir_version = min(max(model.ir_version, 4), IR_VERSION)  # Before 4, weights had to be inputs too.
    return model


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _fit_input(graph: onnx.GraphProto, features: TensorSpec) -> None:
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    expected = f"expected one, the BEV features: {features}, as [1, channel, x, y]"
    if len(inputs) != 1:
        raise ConfigError(f"It has {len(inputs)} inputs; {expected}.")
    given = inputs[0].type.tensor_type
    sizes = [axis.dim_value for axis in given.shape.dim]  # Zero where it is left open.
    fits = len(sizes) == 4 and all(size in (0, ours) for size, ours in zip(sizes, features.shape, strict=True))
    if given.elem_type != onnx.TensorProto.FLOAT or not fits:
        raise ConfigError(f"Its input is {helper.printable_value_info(inputs[0])}; {expected}.")
    declared = _declaration(inputs[0].name, features)
    del graph.input[:], graph.value_info[:]
    graph.input.append(declared)


def _rename_input(graph: onnx.GraphProto) -> None:
    graph.node.insert(0, helper.make_node("Identity", [FEATURES], [graph.input[0].name]))
    graph.input[0].name = FEATURES


def _declare_outputs(model: onnx.ModelProto, features: TensorSpec) -> None:
    """By running it, since older exporters leave shapes that inference cannot work out."""
    samples = np.random.default_rng(0).random(features.shape, np.float32), np.zeros(features.shape, np.float32)
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
        first, second = (session.run(None, {FEATURES: sample}) for sample in samples)
    except Exception as error:  # ONNX Runtime's errors share no other base.
        raise ConfigError(f"ONNX Runtime cannot run it on {features}: {error}") from error
    for value, array, other in zip(model.graph.output, first, second, strict=True):
        name = value.name.removeprefix(OWN_PREFIX)
        if not isinstance(array, np.ndarray) or array.dtype.name not in get_args(DType):
            raise ConfigError(f"Its output {name} is not a tensor of {', '.join(get_args(DType))}.")
        if array.shape != other.shape or not array.size:
            raise ConfigError(f"The shape of its output {name} is empty, or depends on the data.")
        value.CopyFrom(_declaration(value.name, TensorSpec(array.dtype.name, array.shape)))


def _make_map(graph: onnx.GraphProto, grid: OwnMap) -> None:
    specs = {name.removeprefix(OWN_PREFIX): spec for name, spec in TensorSpec.of_onnx(graph.output).items()}
    name = grid.output or (next(iter(specs)) if len(specs) == 1 else None)
    if name not in specs:
        raise ConfigError(f"Set own_head.map.output to one of its outputs: {', '.join(specs)}.")
    wanted = TensorSpec("float32", (len(grid.classes), *grid.shape))
    if specs[name] not in (wanted, TensorSpec("float32", (1, *wanted.shape))):
        raise ConfigError(
            f"Its output {name} is {specs[name]}, but own_head.map's classes, x, y and cell give {wanted}, "
            "as [class, x, y]."
        )
    graph.initializer.append(onnx.numpy_helper.from_array(np.array(wanted.shape, np.int64), "map_shape"))
    graph.node.append(helper.make_node("Reshape", [f"{OWN_PREFIX}{name}", "map_shape"], ["map_logits"]))
    if grid.activation == "softmax":  # Only along the last axis does it mean the same in every opset.
        graph.node.append(helper.make_node("Transpose", ["map_logits"], ["cell_logits"], perm=[1, 2, 0]))
        graph.node.append(helper.make_node("Softmax", ["cell_logits"], ["cell_shares"], axis=2))
        graph.node.append(helper.make_node("Transpose", ["cell_shares"], ["map"], perm=[2, 0, 1]))
    else:
        graph.node.append(
            helper.make_node("Sigmoid" if grid.activation == "sigmoid" else "Identity", ["map_logits"], ["map"])
        )
    graph.output[list(specs).index(name)].CopyFrom(_declaration("map", wanted))


def _declaration(name: str, spec: TensorSpec) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(spec.dtype)), spec.shape)
