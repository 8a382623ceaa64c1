"""What values a bundle's activations take on the user's frames, and so how to quantize each."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import torch
from torch import Tensor

from bevperc.backends.onnx_runtime import OnnxRuntime
from bevperc.bundle import StageEntry
from bevperc.engine import Engine
from bevperc.errors import ConfigError
from bevperc.frame import Frame
from bevperc.tensors import Runner, Tensors

LEVELS = 127  # On each side of zero.
# A magnitude's bin is the top of its float32 bits: sixteen to an octave, so one pass needs no range beforehand.
DROPPED_BITS = 19
BINS = 255 << (23 - DROPPED_BITS)
BIN_MIDDLES = ((np.arange(BINS, dtype=np.int32) << DROPPED_BITS) + 2 ** (DROPPED_BITS - 1)).view(np.float32)


class Scale(NamedTuple):
    size: float
    noise: float  # The error that it causes, relative to the values, in root mean squares.


class Histogram:
    def __init__(self) -> None:
        self._counts = torch.zeros(BINS, dtype=torch.int64)

    def add(self, values: Tensor) -> None:
        bins = values.flatten().abs().view(torch.int32).bitwise_right_shift_(DROPPED_BITS)
        self._counts += bins.bincount(minlength=BINS)[:BINS]

    def best_scale(self) -> Scale:
        """The one whose rounding and clipping together cost least."""
        used = np.flatnonzero(self._counts[1:].numpy()) + 1
        if not len(used):  # These frames left it at zero, which says nothing of others.
            return Scale(1.0, np.inf)
        values, counts = BIN_MIDDLES[used].astype(np.float64), self._counts.numpy()[used]
        limits = values[-1] * 2.0 ** np.arange(0.125, -4, -0.125)[:, None]
        errors = np.where(values > limits, (values - limits) ** 2, np.minimum((limits / LEVELS) ** 2 / 12, values**2))
        costs = errors @ counts
        return Scale(limits[costs.argmin(), 0] / LEVELS, np.sqrt(costs.min() / (values**2 @ counts)))


class _Watching(OnnxRuntime):
    def __init__(self, histograms: Mapping[str, Mapping[str, Histogram]]) -> None:
        super().__init__(torch.device("cpu"))
        self._histograms = histograms
        self.samples: dict[str, Tensors] = {}

    def load_piece(self, stage: StageEntry, piece: onnx.ModelProto) -> Runner:
        inputs, outputs = ([value.name for value in values] for values in (piece.graph.input, piece.graph.output))
        present = {*inputs, *(name for node in piece.graph.node for name in node.output)}
        watched = {
            name: histogram for name, histogram in self._histograms.get(stage.name, {}).items() if name in present
        }
        names = list(dict.fromkeys([*outputs, *watched]))
        piece.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names[len(outputs) :])
        session = self.session(stage, piece)

        def run(tensors: Tensors) -> Tensors:
            arrays = session.run(names, {name: tensors[name].contiguous().numpy() for name in inputs})
            if stage.per_camera and stage.name not in self.samples:
                self.samples[stage.name] = {name: tensors[name].clone() for name in inputs}
            made = dict(zip(names, map(torch.from_numpy, arrays), strict=True))
            for name, histogram in watched.items():
                histogram.add(made[name])
            return {name: made[name] for name in outputs}

        return run


def calibrate(
    bundle: Path, tensors: Mapping[str, Collection[str]], frames: Iterable[Frame]
) -> tuple[dict[str, dict[str, Scale]], dict[str, Tensors]]:
    """A scale for each of the `tensors` that are named for each stage, and one camera's inputs to each image stage."""
    histograms = {stage: {name: Histogram() for name in names} for stage, names in tensors.items()}
    with Engine(bundle, watching := _Watching(histograms)) as engine:
        if not sum(1 for _ in engine.run_all(frames)):
            raise ConfigError("int8 needs frames to calibrate on, and none came.")
    scales = {stage: {name: each.best_scale() for name, each in own.items()} for stage, own in histograms.items()}
    return scales, watching.samples
