"""Times each custom operator beside its reference, at the published models' sizes. Prints JSON."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from bevperc.config import load_config
from bevperc.generated import generated_frames
from bevperc.models import create_model
from bevperc.models.images import ResizeImages
from bevperc.models.sparse4d.anchors import key_points, random_anchors
from bevperc.runtime.transfer import Transfer
from bevperc_plugins import deformable_aggregate, pool_to_bev, sparse_convolve, use

REPEATS = 5


def milliseconds(work: Callable[[], object], device: torch.device) -> float:
    if device.type == "cuda":
        from triton.testing import do_bench

        return float(do_bench(work, return_mode="median"))
    times = []
    for _ in range(1 + REPEATS):
        start = time.perf_counter()
        work()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[1:])


def workloads(device: torch.device) -> dict[str, Callable[[], object]]:
    torch.manual_seed(0)
    sparse4d, fusion = _prepared("sparse4d-v3-r50", device), _prepared("bevfusion-det", device)
    resize = ResizeImages(load_config("sparse4d-v3-r50")).to(device)
    projections = sparse4d["projections"] / torch.tensor([[704], [256], [1]], device=device)
    points = key_points(random_anchors(900), torch.rand(900, 13, 3) - 0.5).to(device)
    work: dict[str, Callable[[], object]] = {"resize": partial(resize, sparse4d["source_rows_0"])}

    for bits in (32, 16) if device.type == "cuda" else (32,):
        normal = partial(torch.randn, device=device, dtype=getattr(torch, f"float{bits}"))
        inputs = normal(6, 14960, 256), points, projections, normal(900, 4, 13, 8), normal(6, 4, 13, 8)
        work[f"aggregation, fp{bits}"] = partial(deformable_aggregate, *inputs, height=64, width=176)
        lifted = normal(6 * 32 * 88, 80), normal(6 * 32 * 88, 118)
        work[f"pooling, fp{bits}"] = partial(pool_to_bev, *lifted, fusion["pool_order"], fusion["pool_ends"])
        tables = fusion["within_2"], fusion["sites_2"]
        layer = normal(len(tables[0]), 64), *tables, normal(27, 64, 64), normal(64)
        work[f"sparse convolution, 64 wide, fp{bits}"] = partial(sparse_convolve, *layer)
    return work


def _prepared(preset: str, device: torch.device) -> dict[str, Tensor]:
    """A generated frame's tensors as the model's first stage would get them."""
    model = create_model(load_config(preset))
    inputs = Transfer(model.inputs, device)
    inputs.upload(model.feed(next(generated_frames(model.config, 1)), None))
    return inputs.on_device.tensors | model.preparation().to(device).run(inputs.on_device.tensors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    device = parser.parse_args().device
    figures = {}
    for name, work in workloads(device).items():
        with use("reference"):
            reference = milliseconds(work, device)
        figures[name] = {"ms": milliseconds(work, device), "reference_ms": reference}
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
