from unittest import mock

import onnx
import torch

from bevperc.backends.cutting import OperatorCall, cut
from bevperc.backends.graph import read_graph
from bevperc.bundle import Bundle


def test_pieces_are_standard_onnx_and_hold_every_node_once(v3_bundle):
    bundle = Bundle(v3_bundle)
    graph = read_graph(bundle, bundle.manifest.stages[1])
    parts = cut(graph)
    assert [isinstance(part, OperatorCall) for part in parts] == [False, True] * 3 + [False]
    for piece in parts[::2]:
        onnx.checker.check_model(piece, full_check=True)
    assert sum(len(piece.graph.node) for piece in parts[::2]) + 3 == len(graph.graph.node)


def test_operators_back_to_back_with_a_constant(monkeypatch):
    add = mock.Mock(side_effect=torch.add, attributes_of=lambda node: {})
    monkeypatch.setattr("bevperc.backends.cutting.OPERATORS", {"Add": add})
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18, "bevperc": 1]>
        g (float[2] x) => (float[2] z) <float[2] c = {1, 2}> { y = bevperc.Add(x, c)  z = bevperc.Add(y, y) }
    """)
    known = {"x": torch.ones(2)}
    for part in cut(model):
        known |= part.runner(torch.device("cpu"))(known)
    assert known["z"].tolist() == [4, 6]
