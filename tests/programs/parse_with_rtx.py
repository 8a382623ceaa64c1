"""Parses a graph with TensorRT-RTX and our creators registered, and prints as JSON the plugins it asked for.

RTX aborts the process if a creator hands it a plugin, so each one is made, recorded and withheld.
"""

import json
import sys

import onnx
import tensorrt_rtx as trt

from bevperc_plugins import DOMAIN, OPERATORS
from bevperc_plugins.tensorrt import make_creator

asked = []


def withholding(operator):
    class Withholding(type(make_creator(trt, operator, "cpu"))):
        def create_plugin(self, name, fields, phase):
            plugin = super().create_plugin(name, fields, phase)
            asked.append([plugin.plugin_name, plugin.attributes])

    return Withholding()


creators = [withholding(operator) for operator in OPERATORS.values()]
for creator in creators:
    assert trt.get_plugin_registry().register_creator(creator, DOMAIN)
graph = onnx.load(sys.argv[1])
if "--no-bodies" in sys.argv:
    del graph.functions[:]
logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
builder = trt.Builder(logger)
network = builder.create_network(0)
trt.OnnxParser(network, logger).parse(graph.SerializeToString())
print(json.dumps(asked))
