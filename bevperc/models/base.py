"""The contract between a model and the runtime, which knows nothing else about it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from bevperc.config import ModelConfig
from bevperc.frame import Array, Camera, Frame
from bevperc.result import Result
from bevperc.sensors.continuity import LONGEST_GAP
from bevperc.tensors import Specs, Tensors, TensorSpec

SAMPLE_POINTS = 1000
NOTHING: Mapping[str, Any] = MappingProxyType({})

Feed = Mapping[str, Array | list[Array | None]]
"""NumPy arrays or GPU tensors, by name. A list stands for a tensor's rows, and saves stacking them.

An array smaller than its place fills the first corner. What that or a None leaves out stays as it was: zero, if
no frame ever fills it.
"""


@dataclass(frozen=True)
class RowSet:
    """Outputs that share their rows, in an order that a top-k chose. They compare as a set."""

    name: str
    outputs: tuple[str, ...]
    # An output of ids, and the input that holds the ids it may inherit. Other ids are new, in any order.
    ids: Mapping[str, str] = field(default_factory=dict)


class Stage(nn.Module):
    """A module whose `forward` takes the tensors named by `inputs` as keywords, and returns `outputs` by name.

    Once the weights are loaded, any module in it can prepare itself for inference, by having:

        batch_norms  its layers' names, each with the name of the batch norm that is folded into that layer
        fold         a method that works out whatever does not depend on the frame
        folded_away  the names of what is not needed after that
        keep_fp32    the names of the children and tensors that stay fp32 in an fp16 model
    """

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    row_sets: tuple[RowSet, ...] = ()
    dtype = torch.float32  # That of its features.
    per_camera = False  # Whether every tensor's first axis is cameras that do not affect each other.
    # The same for any other rows: the input that is zero in the rows whose outputs are zero, which a CPU skips.
    row_sizes: str | None = None

    def run(self, tensors: Tensors) -> dict[str, Tensor]:
        made = self(**{name: tensors[name] for name in self.inputs})
        return {name: made[name] for name in self.outputs}


class Preparation(Stage):
    """A step before the network. It has no weights, is never exported, and reads only the model's inputs."""

    input_specs: dict[str, TensorSpec]
    output_specs: dict[str, TensorSpec]
    calibration_only = False  # Whether it reads only what `feed_calibration` gives. Its outputs are then kept.

    def declare(self, inputs: Specs, outputs: Specs) -> None:
        self.input_specs, self.output_specs = dict(inputs), dict(outputs)
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)


@dataclass(frozen=True)
class State:
    """A stage's input that starts as zeros, and is then the last frame's `output`."""

    spec: TensorSpec
    output: str
    survives_reset: bool = False


@dataclass(frozen=True)
class Motion:
    """What happened since the stream's last frame."""

    seconds: float
    previous_to_current: np.ndarray


class Model(ABC):
    """`feed` makes `inputs` of a frame. The preparations and stages make `results`, and `finish` a `Result`."""

    config: ModelConfig
    inputs: Specs
    prepared: Specs = NOTHING  # What the `preparations` make of them.
    state: Mapping[str, State] = NOTHING
    results: tuple[str, ...]
    side_branch: tuple[str, ...] = ()  # Steps that read no others, and so can run beside them.
    longest_gap = LONGEST_GAP  # Seconds for which the state still counts.
    settings_behind: Mapping[str, str] = (
        NOTHING  # A pattern of checkpoint keys, and the settings that shape those weights.
    )

    def prepared_specs(self) -> dict[str, TensorSpec]:
        """Every tensor that exists before the first stage runs."""
        return {**self.inputs, **self.prepared, **{name: entry.spec for name, entry in self.state.items()}}

    @abstractmethod
    def feed(self, frame: Frame, motion: Motion | None) -> Feed:
        """The `inputs` that change with every frame. No motion means no history."""

    def feed_calibration(self, cameras: Mapping[str, Camera | None]) -> Feed:
        """The other `inputs`, which depend only on the cameras' matrices and on which are masked."""
        return {}

    def feed_all(self, frame: Frame, motion: Motion | None = None) -> Feed:
        return {**self.feed(frame, motion), **self.feed_calibration(frame.cameras)}

    def preparations(self) -> dict[str, Preparation]:
        """The first steps on the device."""
        return {}

    @abstractmethod
    def stages(self) -> dict[str, Stage]:
        """The network in running order, with random weights."""

    def for_checkpoint(self, weights: Tensors) -> "Model":
        """The model with any settings that only the checkpoint can tell."""
        return self

    def with_imported_stages(self) -> tuple["Model", dict[str, onnx.ModelProto]]:
        """The user's own graphs, which run after `stages`, and the model with any settings that they tell."""
        return self, {}

    def checkpoint_key(self, key: str) -> str:
        """What a checkpoint calls the weight that we call `<stage>.<path>`."""
        return key

    def adapt_checkpoint(self, weights: Tensors) -> dict[str, Tensor]:
        """A training checkpoint, less what inference never reads, plus what it may leave out."""
        return dict(weights)

    def upgrade_graph(self, stage: str, graph: onnx.ModelProto, format_version: int) -> None:  # noqa: B027
        """Changes in place a stage's graph from a bundle of an older format, to compute what today's does."""

    def sample_points(self, random: np.random.Generator) -> np.ndarray:
        """x, y and z of a made-up cloud that fits the model, for checks and timings."""
        return random.uniform(-self.config.extent, self.config.extent, (SAMPLE_POINTS, 3)) * (1, 1, 0.05)

    @abstractmethod
    def finish(self, results: Mapping[str, np.ndarray]) -> Result:
        """Turn `results`, which are the caller's to keep, into the public conventions."""
