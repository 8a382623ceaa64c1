"""Two CUDA streams, so that a side branch of the model, such as the LiDAR's, runs beside the main one."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import torch

from bevperc.steps import Wiring
from bevperc.tensors import Runner, Tensors


def crossing_tensors(steps: Mapping[str, Wiring], side_branch: Collection[str]) -> dict[str, set[str]]:
    """For each step of the main branch that reads any, the tensors that come to it from the side branch."""
    made = {tensor for name in side_branch for tensor in steps[name].outputs}
    read = {name: made & set(step.inputs) for name, step in steps.items() if name not in side_branch}
    return {name: tensors for name, tensors in read.items() if tensors}


class Branches:
    """`side_steps` read only the frame's inputs and each other. `readers` are the other steps that read them."""

    def __init__(self, main: torch.cuda.Stream, side_steps: Collection[str], readers: Collection[str]) -> None:
        self._main, self._side = main, torch.cuda.Stream(main.device)
        self._side_steps, self._readers = side_steps, readers

    @contextmanager
    def frame(self) -> Iterator[None]:
        """The side stream starts after the upload, and the main one ends after it. A graph's capture needs both."""
        self._side.wait_stream(self._main)
        try:
            yield
        finally:
            self._main.wait_stream(self._side)

    def placed(self, steps: Mapping[str, Runner]) -> dict[str, Runner]:
        """The same steps, each on its own branch's stream."""
        return {name: partial(self._run, name, step) for name, step in steps.items()}

    def _run(self, name: str, step: Runner, tensors: Tensors) -> Tensors:
        if name in self._readers:
            self._main.wait_stream(self._side)
        with torch.cuda.stream(self._side if name in self._side_steps else self._main):
            return step(tensors)
