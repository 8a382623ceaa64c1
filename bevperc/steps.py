"""Running steps in order, each on the tensors that the earlier ones made."""

from collections.abc import Collection, Iterator, Mapping
from typing import Protocol, TypeVar

from torch import Tensor

from bevperc.tensors import Runner, Tensors

Name = TypeVar("Name")


class Wiring(Protocol):
    @property
    def inputs(self) -> Collection[str]: ...
    @property
    def outputs(self) -> Collection[str]: ...


def spent_after(steps: Mapping[Name, Wiring], kept: Collection[str]) -> dict[Name, list[str]]:
    """The tensors to let go of after each step, so that later steps reuse their memory."""
    last_use = {tensor: name for name, step in steps.items() for tensor in (*step.inputs, *step.outputs)}
    return {name: [each for each, last in last_use.items() if last == name and each not in kept] for name in steps}


def walk(
    steps: Mapping[Name, Runner], known: dict[str, Tensor], spent: Mapping[Name, Collection[str]] | None = None
) -> Iterator[Name]:
    """Yields each step's name once its outputs are in `known`."""
    for name, step in steps.items():
        known.update(step(known))
        yield name
        for tensor in spent[name] if spent else ():
            del known[tensor]


def run_steps(
    steps: Mapping[Name, Runner], given: Tensors, spent: Mapping[Name, Collection[str]] | None = None
) -> dict[str, Tensor]:
    """Returns the given tensors and all that the steps made, less the spent ones."""
    known = dict(given)
    for _ in walk(steps, known, spent):
        pass
    return known
