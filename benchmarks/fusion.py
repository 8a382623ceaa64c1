"""Which kernels TensorRT-RTX's builder makes of a bundle's stages. It needs no GPU.

python -m benchmarks.fusion BUNDLE
"""

import json
import re
import sys
from collections import Counter
from typing import Any

import onnx
import tensorrt_rtx as trt

from bevperc.backends.cutting import cut
from bevperc.backends.graph import read_graph
from bevperc.bundle import Bundle

NOT_KERNELS = ("NoOp", "wait", "signal")


class LayerLog(trt.ILogger):
    def __init__(self) -> None:
        trt.ILogger.__init__(self)
        self.layers: list[tuple[str, str]] = []

    def log(self, severity: Any, message: str) -> None:
        if message.startswith("Layers:"):
            self.layers = re.findall(r"^Name: (.*?), LayerType: (\w+)", message, re.MULTILINE)


LOG = LayerLog()  # TensorRT keeps the first logger that it is given.


def kernels_of(piece: onnx.ModelProto) -> list[str]:
    builder = trt.Builder(LOG)
    network, config = builder.create_network(0), builder.create_builder_config()
    parser = trt.OnnxParser(network, LOG)
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    if not (parser.parse(piece.SerializeToString()) and builder.build_serialized_network(network, config)):
        raise RuntimeError(f"TensorRT-RTX did not build {piece.graph.name}")
    return [name for name, kind in LOG.layers if kind not in NOT_KERNELS]


def count_kernels(graph: onnx.ModelProto) -> Counter[str]:
    """An attention is a softmax whose result is multiplied by a matrix. A fused one has `mha` in its name."""
    counts: Counter[str] = Counter()
    for part in cut(graph):
        if not isinstance(part, onnx.ModelProto):
            counts["ours"] += 1
            continue
        kernels = kernels_of(part)
        factors = {node.input[0] for node in part.graph.node if node.op_type == "MatMul"}
        counts["kernels"] += len(kernels)
        counts["attentions"] += sum(node.op_type == "Softmax" and node.output[0] in factors for node in part.graph.node)
        counts["fused"] += sum("mha" in name for name in kernels)
    return counts


if __name__ == "__main__":
    bundle = Bundle(sys.argv[1])
    print(json.dumps({stage.name: count_kernels(read_graph(bundle, stage)) for stage in bundle.manifest.stages}))
