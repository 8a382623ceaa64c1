"""A graph in the form that one version of standard TensorRT needs."""

from typing import Any

import onnx
from onnx import TensorProto
from onnxscript import ir
from onnxscript.rewriter.pattern import RewriteRule, Var

from bevperc.backends.rewriting import attention, large_attention_rule, rewritten

FIRST_WITHOUT_COMPUTE_PRECISION = (11, 0)
FIRST_TO_FUSE_UPCAST_ATTENTION = (11, 3)  # By its release notes. TensorRT-RTX 1.7 stops fusing when it is upcast.
ONNX_EPSILON = 1e-5


def rewrite_for_tensorrt(model: onnx.ModelProto, version: tuple[int, ...]) -> onnx.ModelProto:
    rules = {}
    if version < FIRST_WITHOUT_COMPUTE_PRECISION:
        rules["LayerNormalization"] = RewriteRule(_layer_norm, _layer_norm_written_out)
    if version >= FIRST_TO_FUSE_UPCAST_ATTENTION:
        rules["Softmax"] = large_attention_rule(_summed_in_fp32)
    return rewritten(model, rules)


def _layer_norm(op: Any, x: Any, scale: Any) -> Any:
    return op.LayerNormalization(x, scale, Var("bias", can_match_none=True), axis=-1, _outputs=["normalized"])


def _layer_norm_written_out(op: Any, x: ir.Value, scale: ir.Value, bias: ir.Value | None, normalized: Any) -> Any:
    """TensorRT 10's parser may set a compute precision on this layer, which a strongly typed network rejects."""
    epsilon = op.Constant(value_float=normalized.producer().attributes.get_float("epsilon", ONNX_EPSILON))
    wide, last = op.Cast(x, to=TensorProto.FLOAT), op.Constant(value_ints=[-1])
    centered = op.Sub(wide, op.ReduceMean(wide, last))
    deviation = op.Sqrt(op.Add(op.ReduceMean(op.Mul(centered, centered), last), epsilon))
    scaled = op.Mul(op.Cast(op.Div(centered, deviation), to=scale.dtype), scale)
    return scaled if bias is None else op.Add(scaled, bias)


def _summed_in_fp32(op: Any, q: ir.Value, k: ir.Value, v: ir.Value) -> Any:
    """A fused fp16 attention otherwise sums in fp16, here over tens of thousands of keys."""
    if q.dtype != ir.DataType.FLOAT16:
        return None
    wide = (op.Cast(each, to=TensorProto.FLOAT) for each in (q, k, v))
    return op.Cast(attention(op, *wide), to=TensorProto.FLOAT16)
