"""Traces whole frames on fake tensors, as a GPU would run them, and prints each step's launches. It needs no GPU.

A fake tensor has no values, so the trace fails if a step reads one on the host or lets one decide a shape.
`torch.compile` and TensorRT fuse a stage's launches, so for those the count is an upper bound.
"""

import argparse
from collections import Counter
from typing import Any
from unittest import mock

import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from triton.runtime import KernelInterface

from bevperc.config import Config, load_config, presets
from bevperc.models import create_model
from bevperc.models.weights import load_stages, random_weights
from bevperc.tensors import Precision
from bevperc_plugins import use

ALLOCATIONS = ("empty", "new_empty", "_unsafe_view", "device")


class Counting(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.launches = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.launches += not (function.is_view or function.overloadpacket.__name__ in ALLOCATIONS)
        return function(*args, **kwargs or {})


def count_launches(config: Config, precision: Precision = "fp16") -> dict[str, Counter[str]]:
    model = create_model(config)
    steps = {**model.preparations(), **load_stages(model, random_weights(model), precision)}
    counts = {}
    with FakeTensorMode(allow_non_fake_inputs=True), use("kernel"), torch.no_grad():
        known = {name: spec.zeros() for name, spec in model.inputs.items()}
        known |= {name: state.spec.zeros() for name, state in model.state.items()}
        for name, step in steps.items():
            with mock.patch.object(KernelInterface, "__getitem__") as triton, Counting() as counting:
                known |= step.run(known)
            counts[name] = Counter(PyTorch=counting.launches, Triton=triton.call_count)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=presets())
    print("| Preset | PyTorch | Triton | Both, step by step |\n| --- | --- | --- | --- |")
    for preset in parser.parse_args().presets:
        counts = count_launches(load_config(preset))
        total, steps = sum(counts.values(), Counter()), ", ".join(str(count.total()) for count in counts.values())
        print(f"| `{preset}` | {total['PyTorch']} | {total['Triton']} | {steps} |", flush=True)


if __name__ == "__main__":
    main()
