"""The contract between a model and the runtime, which knows nothing else about it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from bevperc.config import Config
from bevperc.frame import Array, Camera, Frame
from bevperc.result import Result
from bevperc.sensors.continuity import LONGEST_GAP
from bevperc.tensors import Specs, Tensors, TensorSpec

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
    """A module whose `forward` takes the tensors named by `inputs`, and returns those named by `outputs`.

    Any module in it may have a method `fold`, which is called once the weights are loaded, to work out
    whatever does not depend on the frame. What a module names in `folded_away` is then dropped.
    """

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    row_sets: tuple[RowSet, ...] = ()
    dtype = torch.float32  # Of its features.
    per_camera = False  # Whether every tensor's first axis is cameras that do not affect each other.

    def run(self, tensors: Tensors) -> dict[str, Tensor]:
        return dict(zip(self.outputs, self(*(tensors[name] for name in self.inputs)), strict=True))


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
    """Frame -> `inputs` -> prepare -> the stages -> `results` -> Result."""

    config: Config
    inputs: Specs
    prepared: Specs  # What the `preparations` make of them.
    state: Mapping[str, State]
    results: tuple[str, ...]
    side_branch: tuple[str, ...] = ()  # Steps that read no others, and so can run beside them.
    longest_gap = LONGEST_GAP  # Seconds for which the state still counts.
    settings_behind: Mapping[str, str]  # A pattern of checkpoint keys, and the settings that shape those weights.

    def prepared_specs(self) -> dict[str, TensorSpec]:
        """Every tensor that exists before the first stage runs."""
        return {**self.inputs, **self.prepared, **{name: entry.spec for name, entry in self.state.items()}}

    @abstractmethod
    def feed(self, frame: Frame, motion: Motion | None) -> Feed:
        """The `inputs` that change with every frame. No motion means no history."""

    @abstractmethod
    def feed_calibration(self, cameras: Mapping[str, Camera | None]) -> Feed:
        """The other `inputs`, which depend only on the cameras' matrices and on which are masked."""

    def feed_all(self, frame: Frame, motion: Motion | None = None) -> Feed:
        return {**self.feed(frame, motion), **self.feed_calibration(frame.cameras)}

    @abstractmethod
    def preparations(self) -> dict[str, Preparation]:
        """The first steps on the device."""

    @abstractmethod
    def stages(self) -> dict[str, Stage]:
        """The network in running order, with random weights."""

    def for_checkpoint(self, weights: Tensors) -> "Model":
        """The model with any settings that only the checkpoint can tell."""
        return self

    @abstractmethod
    def checkpoint_key(self, key: str) -> str:
        """What a checkpoint calls the weight that we call `<stage>.<path>`."""

    @abstractmethod
    def adapt_checkpoint(self, weights: Tensors) -> dict[str, Tensor]:
        """A training checkpoint, less what inference never reads, plus what it may leave out."""

    @abstractmethod
    def finish(self, results: Mapping[str, np.ndarray]) -> Result:
        """Turn `results`, which are the caller's to keep, into the public conventions."""
