"""Times each custom operator beside its reference and its floor, at the published models' sizes. Prints JSON.

The floor is the longer of moving the bytes that it must touch and doing its arithmetic, at rates measured here.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from bevperc.backends.tf32 import without_tf32
from bevperc.models import create_model
from bevperc.models.generated import generated_frames
from bevperc.models.layers.images import ResizeImages
from bevperc.models.loading import load_config
from bevperc.models.sparse4d.anchors import key_points, random_anchors
from bevperc.runtime.transfer import Transfer
from bevperc.steps import run_steps
from bevperc_plugins import deformable_aggregate, pool_to_bev, sparse_convolve, use
from bevperc_plugins.deformable_aggregation.reference import project

REPEATS = 5


class Work(NamedTuple):
    run: Callable[[], object]
    bytes: float
    operations: float
    dtype: torch.dtype = torch.float32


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


def floor(work: Work, device: torch.device) -> float:
    source = torch.ones(2**28, dtype=torch.uint8, device=device)
    copy = milliseconds(partial(torch.empty_like(source).copy_, source), device)
    maps, weights = (
        torch.ones(shape, dtype=work.dtype, device=device).contiguous(memory_format=torch.channels_last)
        for shape in ((1, 256, 128, 176), (256, 256, 3, 3))
    )
    convolution = milliseconds(partial(torch.conv2d, maps, weights, padding=1), device)
    return max(
        work.bytes / (2 * source.nbytes) * copy, work.operations / (2 * weights.numel() * 128 * 176) * convolution
    )


def workloads(device: torch.device) -> dict[str, Work]:
    torch.manual_seed(0)
    sparse4d, fusion = _prepared("sparse4d-v3-r50", device), _prepared("bevfusion-det", device)
    resize, rows = ResizeImages(load_config("sparse4d-v3-r50")).to(device), sparse4d["source_rows_0"]
    projections = sparse4d["projections"] / torch.tensor([[704], [256], [1]], device=device)
    points = key_points(random_anchors(900), torch.rand(900, 13, 3) - 0.5).to(device)
    corners = 4 * 4 * int(project(points, projections)[1].sum())
    tables, lifted = (fusion["within_2"], fusion["sites_2"]), int(fusion["pool_ends"][-1])
    sites, pairs = int(tables[1]), int(tables[0].count_nonzero())
    filtered = 11 * 3 * 704 * (rows.shape[0] * rows.shape[1] + 6 * 256)
    work = {
        "resize": Work(partial(resize, source_rows_0=rows), rows.nbytes + sparse4d["images"].nbytes, 2 * filtered),
    }
    for name, step in create_model(load_config("bevfusion-det")).preparations().items():
        run = partial(step.to(device).run, fusion)
        work[f"BEVFusion's {name}"] = Work(run, sum(tensor.nbytes for tensor in run().values()), 0)
    for dtype in (torch.float32, torch.float16) if device.type == "cuda" else (torch.float32,):
        normal, size = partial(torch.randn, device=device, dtype=dtype), dtype.itemsize
        inputs = normal(6, 14960, 256), points, projections, normal(900, 4, 13, 8), normal(6, 4, 13, 8)
        touched = size * 256 * min(corners, 6 * 14960)
        aggregate = partial(deformable_aggregate, *inputs, height=64, width=176)
        work[f"aggregation, fp{8 * size}"] = Work(aggregate, touched, 2 * 256 * corners, dtype)
        pool = partial(pool_to_bev, normal(16896, 80), normal(16896, 118), fusion["pool_order"], fusion["pool_ends"])
        touched = lifted * (4 + size) + size * 80 * (16896 + 360 * 360)
        work[f"pooling, fp{8 * size}"] = Work(pool, touched, 2 * 80 * lifted, dtype)
        convolve = partial(sparse_convolve, normal(len(tables[0]), 64), *tables, normal(27, 64, 64), normal(64))
        touched = sites * (4 * 27 + 2 * 64 * size)
        work[f"sparse convolution, 64 wide, fp{8 * size}"] = Work(convolve, touched, 2 * 64 * 64 * pairs, dtype)
    return work


def _prepared(preset: str, device: torch.device) -> dict[str, Tensor]:
    """A generated frame's tensors as the model's first stage would get them."""
    model = create_model(load_config(preset))
    inputs = Transfer(model.inputs, device)
    inputs.upload(model.feed_all(next(generated_frames(model.config, 1)), None))
    return run_steps(
        {name: step.to(device).run for name, step in model.preparations().items()}, inputs.on_device.tensors
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    device = parser.parse_args().device
    figures = {}
    with without_tf32(device):
        for name, work in workloads(device).items():
            with use("reference"):
                reference = milliseconds(work.run, device)
            figures[name] = {"ms": milliseconds(work.run, device), "reference_ms": reference}
            figures[name] |= {"floor_ms": floor(work, device), "mb": work.bytes / 1e6, "gflop": work.operations / 1e9}
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
