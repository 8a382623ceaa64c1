"""Prints what an fp16 frame launches, counted as calls to PyTorch's operators and to our kernels. It needs no GPU.

`torch.compile` and TensorRT fuse a stage's launches, so for those the count and the memory are upper bounds.
"""

import argparse

from benchmarks.tracing import StepTrace, trace
from bevperc.config import presets
from bevperc.models.loading import load_config

COLUMNS = ("Preset", "Before the stages", "In them", "Of all, our kernels", "Products in the last stage", "Peak, MB")


def count_products(step: StepTrace) -> int:
    """Matrix products, with each fused attention as one."""
    return sum(name in ("mm", "addmm", "bmm", "baddbmm") or "scaled_dot_product" in name for name in step.operators)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=presets())
    print("|", " | ".join(COLUMNS), "|\n" + "| --- " * len(COLUMNS) + "|")
    for preset in parser.parse_args().presets:
        steps = list(trace(load_config(preset)).values())
        cells = [
            f"`{preset}`",
            " + ".join(str(step.launches) for step in steps if step.prepares),
            sum(step.launches for step in steps if not step.prepares),
            sum(len(step.kernels) for step in steps),
            count_products(steps[-1]),
            round(max(step.peak_bytes for step in steps) / 1e6),
        ]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
