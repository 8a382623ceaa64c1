"""On a CPU, a stage whose rows do not affect each other runs a few at a time: as fast, in a fraction of the memory."""

from collections.abc import Iterable

import torch
from torch import Tensor

from bevperc.tensors import Runner, Tensors

ROW_CHUNK = 256  # Of a stage with `row_sizes`. That keeps its layers' outputs in a core's cache.


def in_chunks(run_chunk: Runner, inputs: Iterable[str], chunk: int, row_sizes: str | None = None) -> Runner:
    """`run_chunk` always takes `chunk` rows, or all if there are fewer.

    Past the last row whose size is not zero, the outputs are zeros.
    """
    names = list(inputs)
    outputs: dict[str, Tensor] = {}
    written = 0

    def run(tensors: Tensors) -> Tensors:
        nonlocal written
        rows = used = len(tensors[names[0]])
        if row_sizes:
            used = 1 + int((torch.arange(rows) * (tensors[row_sizes] > 0)).max())
        for output in outputs.values():
            output[used:written] = 0
        written = used
        for start in range(0, used, chunk):
            part = slice(first := max(min(start, rows - chunk), 0), first + chunk)
            for name, output in run_chunk({name: tensors[name][part] for name in names}).items():
                if name not in outputs:
                    outputs[name] = output.new_zeros(rows, *output.shape[1:])
                outputs[name][part] = output
        return outputs

    return run
