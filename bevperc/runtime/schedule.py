"""Which tensors each step of a frame is the last to need."""

from collections.abc import Collection, Mapping
from typing import Protocol


class Wiring(Protocol):
    @property
    def inputs(self) -> Collection[str]: ...

    @property
    def outputs(self) -> Collection[str]: ...


def side_outputs(steps: Mapping[str, Wiring], side_branch: Collection[str]) -> dict[str, set[str]]:
    """For each step of the main stream that reads any, the tensors that come to it from the side stream."""
    made = {tensor for name in side_branch for tensor in steps[name].outputs}
    read = {name: made & set(step.inputs) for name, step in steps.items() if name not in side_branch}
    return {name: tensors for name, tensors in read.items() if tensors}


def spent_after(
    steps: Mapping[str, Wiring], side_branch: Collection[str], kept: Collection[str]
) -> dict[str, list[str]]:
    """The tensors to let go of after each step, so that later steps reuse their memory.

    One that crosses streams stays to the frame's end. PyTorch would hand its memory back to the stream that made it,
    while the other might still be reading.
    """
    kept = set(kept).union(*side_outputs(steps, side_branch).values())
    last_use = {tensor: name for name, step in steps.items() for tensor in (*step.inputs, *step.outputs)}
    return {name: [each for each, last in last_use.items() if last == name and each not in kept] for name in steps}
