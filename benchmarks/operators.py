"""Times each custom operator beside its reference, at the published model's size. Prints JSON."""

import argparse
import json
import statistics
import time
from collections.abc import Callable

import torch

from bevperc.config import load_config
from bevperc.generated import generated_frames
from bevperc.models.images import ResizeImages
from bevperc.models.sparse4d.anchors import key_points, random_anchors
from bevperc_plugins import deformable_aggregate, use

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
    config = load_config("sparse4d-v3-r50")
    cameras = next(generated_frames(config, 1)).cameras.values()
    resize = ResizeImages(config.images).to(device)
    rows = torch.stack([torch.from_numpy(resize.source_rows(camera)) for camera in cameras]).to(device)
    projections = torch.stack([torch.from_numpy(resize.projection(camera)) for camera in cameras]).float()
    projections = (projections / torch.tensor([[704], [256], [1]])).to(device)
    points = key_points(random_anchors(900), torch.rand(900, 13, 3) - 0.5).to(device)

    def aggregation(dtype: torch.dtype) -> Callable[[], object]:
        shapes = (6, 14960, 256), (900, 4, 13, 8), (6, 4, 13, 8)
        features, *logits = (torch.randn(shape).to(device, dtype) for shape in shapes)
        return lambda: deformable_aggregate(features, points, projections, *logits, height=64, width=176)

    work = {"resize": lambda: resize(rows), "aggregation, fp32": aggregation(torch.float32)}
    return work | ({"aggregation, fp16": aggregation(torch.float16)} if device.type == "cuda" else {})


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
