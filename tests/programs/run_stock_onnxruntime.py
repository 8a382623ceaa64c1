"""Runs one ONNX file on saved inputs and saves its outputs, with bevperc made unimportable."""

import sys

import numpy as np
import onnxruntime

assert "bevperc" not in sys.modules
sys.modules.update(bevperc=None, bevperc_plugins=None, torch=None)
graph, inputs, outputs = sys.argv[1:]
session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
values = session.run(None, dict(np.load(inputs)))
np.savez(outputs, **{output.name: value for output, value in zip(session.get_outputs(), values, strict=True)})
