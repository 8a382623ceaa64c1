"""What a choice of int8 layers does to a model's results, on some of the calibration frames."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy

import numpy as np
import onnx
import torch

from bevperc.backends.onnx_runtime import OnnxRuntime
from bevperc.backends.pytorch import module_runner
from bevperc.bundle import Bundle
from bevperc.evaluation.agreement import Agreement, ResultAgreement, Tolerance, shares
from bevperc.frame import Frame
from bevperc.models import create_model
from bevperc.models.weights import load_stages
from bevperc.result import Result
from bevperc.runtime.executor import Executor, load_steps
from bevperc.runtime.stream import SharedExecutor, Stream
from bevperc.sources.selection import RUN_LENGTH
from bevperc.tensors import Runner

CPU = torch.device("cpu")
USUAL = Tolerance()  # That of `eval --against`.
MARGIN = 0.5  # The share of it that is aimed for. Other drives bring other objects, and longer histories.


def keeping_some(frames: Iterable[Frame], kept: list[Frame], limit: int) -> Iterator[Frame]:
    """Passes the frames on, and leaves in `kept` up to `limit` copies, in short runs from all over them."""
    copies: dict[int, Frame] = {}
    stride = 1
    for index, frame in enumerate(frames):
        if index // RUN_LENGTH % stride == 0:
            copies[index] = deepcopy(frame)
        if len(copies) > limit:
            stride *= 2
            copies = {number: copy for number, copy in copies.items() if number // RUN_LENGTH % stride == 0}
        yield frame
    kept.extend(copies.values())


class Trials:
    """Runs an fp16 bundle with some of its graphs replaced, beside its weights in fp32."""

    def __init__(self, bundle: Bundle, frames: Sequence[Frame]) -> None:
        self._bundle, self._frames = bundle, frames
        self._model, self._backend = create_model(bundle.manifest.config), OnnxRuntime(CPU)
        self._steps = load_steps(self._model, bundle, self._backend)
        exact = load_stages(self._model, bundle.weights())
        self.expected = self._run({name: module_runner(stage, CPU) for name, stage in exact.items()})

    def results(self, graphs: Mapping[str, onnx.ModelProto]) -> list[Result]:
        entries = {stage.name: stage.model_copy(update={"int8_layers": 1}) for stage in self._bundle.manifest.stages}
        return self._run({name: self._backend.load_stage(entries[name], graph) for name, graph in graphs.items()})

    def shares(self, results: Sequence[Result], tolerance: Tolerance = USUAL) -> dict[str, float]:
        agreement = ResultAgreement(self._model.config.classes, tolerance)
        for frame, ours, theirs in zip(self._frames, results, self.expected, strict=True):
            agreement.add(frame.scene or "", ours, theirs)
        return shares(agreement.figures())

    def lowest(self, results: Sequence[Result], tolerance: Tolerance = USUAL) -> float:
        return min(self.shares(results, tolerance).values(), default=1.0)

    def passes_with_margin(self, results: Sequence[Result], pass_mark: float) -> bool:
        """Both at a higher mark, and within tighter limits."""
        higher, tighter = 1 - MARGIN * (1 - pass_mark), USUAL._replace(metres=MARGIN * USUAL.metres)
        return self.lowest(results) >= higher and self.lowest(results, tighter) >= pass_mark

    def harm(self, results: Sequence[Result]) -> float:
        """The squares of the errors, each relative to its limit, which add up over layers as counts of boxes do not.

        Boxes are judged by their median, since the least rounding can tip a top-k and move a few of them far.
        """
        pairs = [(ours.boxes, theirs.boxes) for ours, theirs in zip(results, self.expected, strict=True)]
        agreement = Agreement(self._model.config.classes, USUAL)
        strains = [strain for a, b in pairs if a is not None and b is not None for strain in agreement.strains(a, b)]
        others = [share for name, share in self.shares(results).items() if not name.startswith("boxes")]
        errors = [np.median(strains or [0]), *((1 - share) / (1 - USUAL.pass_mark) for share in others)]
        return float(np.square(errors).sum())

    def _run(self, replaced: Mapping[str, Runner]) -> list[Result]:
        stream = Stream(SharedExecutor(Executor(self._model, self._bundle, self._backend, {**self._steps, **replaced})))
        return [stream.run(frame) for frame in self._frames]
