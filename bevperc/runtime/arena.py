"""Several named tensors in one allocation, so that they move in one copy."""

import math

import torch

from bevperc.tensors import ALIGNMENT, Specs


class Arena:
    def __init__(self, specs: Specs, device: torch.device | str, *, pinned: bool = False) -> None:
        sizes = {name: math.prod(spec.shape) * spec.torch_dtype.itemsize for name, spec in specs.items()}
        self.starts: dict[str, int] = {}
        end = 0
        for name in sorted(sizes, key=sizes.__getitem__):  # So that one copy can take just the small ones.
            self.starts[name] = end
            end += math.ceil(sizes[name] / ALIGNMENT) * ALIGNMENT
        self.bytes = torch.zeros(end, dtype=torch.uint8, device=device, pin_memory=pinned)
        self.tensors = {
            name: self.bytes.narrow(0, self.starts[name], sizes[name]).view(spec.torch_dtype).view(spec.shape)
            for name, spec in specs.items()
        }
