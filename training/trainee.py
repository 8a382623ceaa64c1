"""What the two models' training has in common."""

import random
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from bevperc.frame import Frame
from bevperc.models.base import Model, Motion
from bevperc.steps import run_steps
from bevperc.tensors import Tensors

FIRST_SEED = 1_000_000  # Training never sees a drive with a lower one.
IN_BFLOAT16 = ("image_encoder", "lidar_encoder")  # The costly stages. Empty this on a CPU that lacks bfloat16.
Example = TypeVar("Example")
Losses = dict[str, Tensor]


class Trainee(nn.Module, ABC):
    """A model's own stages, and the losses that train them."""

    steps: int

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model, self.preparations = model, model.preparations()
        self.stages = model.stages()
        self.network = nn.ModuleDict(self.stages)
        self.last_seed = FIRST_SEED
        self.tapped: dict[nn.Module, list[Tensor]] = {}

    @abstractmethod
    def losses(self) -> Iterator[Losses]:
        """Those of each frame in one step."""

    def checkpoint(self) -> dict[str, Tensor]:
        state = self.network.state_dict()
        return {self.model.checkpoint_key(key): state[key].half() for key in state if "num_batches" not in key}

    def tap(self, module: nn.Module) -> None:
        """From now on, `forward` leaves in `tapped` whatever the module returned, call by call."""
        module.register_forward_hook(lambda _, inputs, output: self.tapped.setdefault(module, []).append(output))

    def forward(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        self.tapped.clear()
        return run_steps({name: partial(self._run_stage, name) for name in self.stages}, tensors)

    def _run_stage(self, name: str, tensors: Tensors) -> Tensors:
        if name not in IN_BFLOAT16:
            return self.stages[name].run(tensors)
        with torch.autocast("cpu"):
            return {key: value.float() for key, value in self.stages[name].run(tensors).items()}

    def prepare(self, frame: Frame, motion: Motion | None = None) -> dict[str, Tensor]:
        """What the runtime would hand to the stages, but for the state."""
        tensors = {}
        for name, value in self.model.feed_all(frame, motion).items():
            tensors[name], rows = self.model.inputs[name].zeros(), torch.from_numpy(np.array(value))
            tensors[name][: len(rows)] = rows
        tensors = run_steps({name: step.run for name, step in self.preparations.items()}, tensors)
        return {name: tensors[name] for stage in self.stages.values() for name in stage.inputs if name in tensors}

    def replay(self, make: Callable[[int], Example], kept: int, uses: int) -> Iterator[Example]:
        """Examples from ever new seeds. Making one is slow, so each is drawn about `uses` times."""
        recent: deque[Example] = deque(maxlen=kept)
        chooser = random.Random(0)
        for self.last_seed in count(FIRST_SEED):
            recent.append(make(self.last_seed))
            yield from chooser.choices(recent, k=uses) if len(recent) > kept // 4 else [recent[-1]]
