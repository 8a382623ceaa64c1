"""Checks each stage of a backend against plain fp32 PyTorch."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch

from bevperc.backends import Backend
from bevperc.backends.cpu_graph import widen
from bevperc.backends.graph import read_graph
from bevperc.backends.onnx_runtime import OnnxRuntime
from bevperc.backends.pytorch import PyTorch, module_runner
from bevperc.bundle import Bundle
from bevperc.errors import CapacityError
from bevperc.frame import Frame
from bevperc.models import create_model
from bevperc.models.weights import load_stages
from bevperc.runtime.executor import Executor
from bevperc.runtime.stream import SharedExecutor, Stream
from bevperc.tensors import Runner, Tensors
from bevperc.verification.comparison import LIMITS, Finding, compare
from bevperc.verification.headroom import LargestActivation
from bevperc_plugins import use

FRAMES = 3  # One with no history, one that reads it, and one whose history had history.
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Report:
    findings: dict[str, list[list[Finding]]]
    """For each stage in running order, each frame's findings."""
    largest: LargestActivation

    def divergence(self) -> str | None:
        """Where the first stage that diverges does so, or None if all agree."""
        for stage, frames in self.findings.items():
            for index, findings in enumerate(frames):
                if failed := [str(finding) for finding in findings if not finding]:
                    return f"{stage} diverges from PyTorch on frame {index} ({'; '.join(failed)})"
        return None


class _AsWritten(OnnxRuntime):
    rewrite = staticmethod(widen)


def verify(
    bundle: Bundle,
    backend: Backend,
    steps: Mapping[str, Runner],
    frames: Iterable[Frame],
    *,
    uncalibrated: bool = False,
) -> Report:
    """Run the frames through the reference, on the CPU. Each of `steps` gets the reference's inputs.

    int8 rightly clips `uncalibrated` frames, so for those an int8 stage's reference is its own graph.
    """
    model = create_model(bundle.manifest.config)
    plain = PyTorch(CPU, compiled=False)
    preparations, network = model.preparations(), load_stages(model, bundle.weights())
    stages = {**preparations, **network}
    references = {name: module_runner(stage, CPU) for name, stage in stages.items()} | plain.load_imported(bundle)
    inputs = {name: step.input_specs for name, step in preparations.items()}
    inputs |= {stage.name: stage.inputs for stage in bundle.manifest.stages}
    int8 = {stage.name: stage for stage in bundle.manifest.stages if stage.int8_layers and backend.name != "torch"}
    if uncalibrated:
        references |= {
            name: _AsWritten(CPU).load_stage(stage, read_graph(bundle, stage)) for name, stage in int8.items()
        }
    report = Report({name: [] for name in references}, LargestActivation())
    for name, stage in network.items():
        report.largest.watch(name, stage)

    def side_by_side(name: str, reference: Runner) -> Runner:
        row_sets = stages[name].row_sets if name in stages else ()
        precise = bundle.manifest.precision == "fp32" or name not in network
        limits = LIMITS["fp32" if precise else "int8" if name in int8 else "fp16"]

        def run(tensors: Tensors) -> Tensors:
            with use("reference"), report.largest:
                expected = reference(tensors)
            with backend.active():
                outputs = steps[name](
                    {key: tensors[key].to(backend.device, backend.dtype_of(spec)) for key, spec in inputs[name].items()}
                )
                actual = {key: tensor.to(CPU, expected[key].dtype) for key, tensor in outputs.items()}
            report.findings[name].append(compare(tensors, expected, actual, row_sets, limits))
            return expected

        return run

    paired = {name: side_by_side(name, reference) for name, reference in references.items()}
    stream = Stream(SharedExecutor(Executor(model, bundle, plain, paired)))
    for frame in frames:
        try:
            stream.run(frame)
        except CapacityError:
            if not uncalibrated:  # A made-up cloud need not fit, and its stages have been compared all the same.
                raise
    return report
