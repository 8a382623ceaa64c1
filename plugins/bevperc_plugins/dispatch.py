"""Which of an operator's three implementations runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from types import ModuleType
from typing import Literal

import torch

Implementation = Literal["reference", "kernel", "cpu"]

_forced: ContextVar[Implementation | None] = ContextVar("implementation", default=None)


@contextmanager
def use(implementation: Implementation) -> Iterator[None]:
    """Run every operator with one implementation, on this thread.

    On CPU tensors, "kernel" needs Triton's interpreter (`TRITON_INTERPRET=1`).
    """
    token = _forced.set(implementation)
    try:
        yield
    finally:
        _forced.reset(token)


def implementation_for(device: torch.device) -> Implementation:
    return _forced.get() or ("kernel" if device.type == "cuda" else "cpu")


def module_for(package: str, device: torch.device) -> ModuleType:
    """The `kernel` or the `reference` of an operator whose reference is its CPU path too.

    A kernel is imported on first use, because the CPU paths need no Triton.
    """
    return import_module(f"{package}.{'kernel' if implementation_for(device) == 'kernel' else 'reference'}")
