import subprocess
import sys

import pytest
import torch

from bevperc import Engine
from bevperc.backends.pytorch import PyTorch
from bevperc.bundle import Bundle
from bevperc.models import create_model
from bevperc.models.weights import load_stages
from bevperc.tensors import TensorSpec
from bevperc_plugins import use
from tests.helpers import assert_close, assert_identical, frames_for, match, needs_interpreter

FLAGS_SURVIVE = """
import torch
from bevperc.backends.tf32 import without_tf32
b = torch.backends

def flags():
    found = []
    for flag in ["b.cuda.matmul.allow_tf32", "b.cudnn.allow_tf32", "torch.get_float32_matmul_precision()",
                 "b.cuda.matmul.fp32_precision", "b.cudnn.conv.fp32_precision", "b.mkldnn.matmul.fp32_precision",
                 "b.cuda.matmul.allow_fp16_reduced_precision_reduction"]:
        try:
            found.append(eval(flag))
        except (RuntimeError, AttributeError):
            found.append(None)
    return found

changes = ["pass", "torch.set_float32_matmul_precision('high')", "torch.set_float32_matmul_precision('highest')"]
if hasattr(b, "fp32_precision"):
    changes += ["b.cuda.matmul.fp32_precision = 'tf32'", "b.cudnn.conv.fp32_precision = 'ieee'"]
for change in changes:
    exec(change)
    before = flags()
    with without_tf32(torch.device("cpu")):
        with without_tf32(torch.device("cpu")):
            pass
        assert flags()[:3] == [False, False, "highest"] and "tf32" not in flags(), (change, flags())
        assert flags()[-1] is False
    assert flags() == before, (change, before, flags())
"""


def test_tf32_is_off_inside_and_the_callers_flags_survive():
    done = subprocess.run([sys.executable, "-c", FLAGS_SURVIVE], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_callers_autocast_changes_nothing(v3_bundle, frames):
    engine = Engine(v3_bundle, "torch", device="cpu")
    with torch.autocast("cpu"):
        inside = engine.stream().run(frames[0])
    assert_identical(inside.boxes, engine.run(frames[0]).boxes)


def test_no_stage_reads_a_value_on_the_host(bundle):
    """Meta tensors have no values, and do not mix with a tensor left on the CPU."""
    opened = Bundle(bundle)
    model = create_model(opened.manifest.config)
    stages = load_stages(model, opened.weights())
    steps = [(stages[entry.name], entry.inputs, entry.outputs) for entry in opened.manifest.stages]
    for stage, inputs, outputs in [
        *((p, p.input_specs, p.output_specs) for p in model.preparations().values()),
        *steps,
    ]:
        with use("reference"):
            made = stage.to("meta").run({name: spec.zeros("meta") for name, spec in inputs.items()})
        assert {name: TensorSpec.of(tensor) for name, tensor in made.items()} == outputs


@pytest.mark.long
def test_each_stage_compiles_as_one_graph(bundle, monkeypatch):
    torch.compiler.reset()
    compile_module = torch.nn.Module.compile
    monkeypatch.setattr(
        torch.nn.Module, "compile", lambda self, **kw: compile_module(self, **kw, fullgraph=True, backend="aot_eager")
    )
    compiled = Engine(bundle, PyTorch(torch.device("cpu"), compiled=True))
    eager = Engine(bundle, "torch", device="cpu")
    for frame in frames_for(bundle, 2):
        match(eager.run(frame).boxes, compiled.run(frame).boxes)


@needs_interpreter
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.long
def test_the_whole_model_on_the_interpreted_kernels(v2_bundle):
    engine = Engine(v2_bundle, "torch", device="cpu")
    with_kernels = engine.stream()
    for frame in frames_for(v2_bundle, 2):
        with use("kernel"):
            actual = with_kernels.run(frame)
        match(engine.run(frame).boxes, actual.boxes)


@needs_interpreter
@pytest.mark.long
def test_the_whole_bevfusion_on_the_interpreted_kernels(fusion_bundle):
    engine, (frame,) = Engine(fusion_bundle, "torch", device="cpu"), frames_for(fusion_bundle, 1)
    with use("kernel"):
        actual = engine.run(frame)
    assert_close(engine.run(frame), actual)
