"""What each backend makes of a graph, and what TensorRT-RTX's builder fuses in it."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from bevperc.backends.cpu_graph import rewrite_for_cpu, widen
from bevperc.backends.tensor_rt_graph import rewrite_for_tensorrt
from bevperc.export import export
from bevperc.export.onnx_graph import to_onnx
from bevperc.models.base import Stage
from bevperc.models.layers.attention import Attention
from bevperc.models.layers.half import halve
from bevperc.tensors import TensorSpec
from tests.helpers import run_program

SHAPES = {"queries": (200, 32), "cells": (21_000, 32)}


class CrossAttention(Stage):
    inputs, outputs = tuple(SHAPES), ("attended",)

    def __init__(self):
        super().__init__()
        self.attention, self.norm = Attention(32, 8), torch.nn.LayerNorm(32, eps=1e-3)

    def forward(self, queries, cells):
        return {"attended": torch.nn.functional.gelu(self.norm(self.attention(queries, cells, cells)))}


@pytest.fixture(scope="module")
def exported():
    torch.manual_seed(0)
    stage = CrossAttention().requires_grad_(False)
    inputs = {name: 4 * torch.randn(shape) for name, shape in SHAPES.items()}
    expected = stage(**inputs)["attended"].numpy()
    halve(stage)
    graph = to_onnx(stage, {name: TensorSpec("float16", shape) for name, shape in SHAPES.items()})
    return graph.SerializeToString(), {name: value.numpy() for name, value in inputs.items()}, expected


@pytest.mark.parametrize(
    ("rewrite", "counts"),
    [
        (lambda graph: graph, {"Softmax": 1, "Cast": 0}),
        (rewrite_for_cpu, {"Softmax": 8, "Gelu": 1, "Erf": 0}),
        (lambda graph: rewrite_for_tensorrt(graph, (10, 3)), {"Softmax": 1, "LayerNormalization": 0}),
        (lambda graph: rewrite_for_tensorrt(graph, (11, 2)), {"Cast": 0, "LayerNormalization": 1}),
        (lambda graph: rewrite_for_tensorrt(graph, (11, 3)), {"Softmax": 1, "Cast": 4}),
    ],
)
def test_a_rewrite_computes_the_same(exported, rewrite, counts):
    content, inputs, expected = exported
    graph = rewrite(onnx.load_from_string(content))
    kinds = [node.op_type for node in graph.graph.node]
    assert {kind: kinds.count(kind) for kind in counts} == counts
    onnx.checker.check_model(graph, full_check=True)
    session = onnxruntime.InferenceSession(widen(graph).SerializeToString(), providers=["CPUExecutionProvider"])
    np.testing.assert_allclose(session.run(None, inputs)[0], expected, atol=0.02)


@pytest.mark.long
@pytest.mark.parametrize(("preset", "attentions"), [("bevfusion-det", 14), ("sparse4d-v3-r50", 10)])
def test_rtx_fuses_every_attention_of_a_full_size_model(tmp_path, preset, attentions):
    pytest.importorskip("tensorrt_rtx")
    bundle = export(preset, tmp_path / "bundle", random_weights=True, precision="fp16")
    # In a process of its own, since TensorRT keeps the first logger that it is given.
    counts = json.loads(run_program("fusion", bundle, package="benchmarks")).values()
    assert [sum(stage.get(key, 0) for stage in counts) for key in ("attentions", "fused")] == [attentions] * 2
