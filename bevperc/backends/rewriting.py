"""What the rewrites for each backend share. A rule is a pattern and its replacement, for `onnxscript`'s rewriter."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import onnx
from onnxscript import ir, rewriter
from onnxscript.rewriter.pattern import RewriteRule

LARGE_ATTENTION = 2**25  # Logits. TransFusion's has 52 million, and no other over 7.


def rewritten(model: onnx.ModelProto, rules: Mapping[str, RewriteRule]) -> onnx.ModelProto:
    """Each rule is listed under an operator that it needs, since a rewrite copies all the weights."""
    present = {node.op_type for node in model.graph.node}
    return rewriter.rewrite(model, [rule for operator, rule in rules.items() if operator in present])


def large_attention_rule(replacement: Callable[..., Any]) -> RewriteRule:
    """`replacement` takes `op`, and the scaled `q`, the scaled and transposed `k`, and `v`."""

    def pattern(op: Any, q: Any, k: Any, v: Any) -> Any:
        return op.MatMul(op.Softmax(op.MatMul(q, k, _outputs=["logits"]), axis=-1), v)

    def is_large(context: Any, logits: ir.Value, **values: ir.Value) -> bool:
        shape = logits.shape
        return shape is not None and shape.is_static() and math.prod(shape.numpy()) > LARGE_ATTENTION

    return RewriteRule(pattern, lambda op, q, k, v, **values: replacement(op, q, k, v), is_large)


def attention(op: Any, q: ir.Value, k: ir.Value, v: ir.Value) -> Any:
    return op.MatMul(op.Softmax(op.MatMul(q, k), axis=-1), v)
