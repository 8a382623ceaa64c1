"""Times whole frames beside their baselines: every preset, and other sizes. Prints a table, a row to a process.

The weights are random and the images generated, since neither changes the work. `--shared` adds a real cloud, the
command line on real data, and the yardstick.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from benchmarks.baselines import Baseline
from bevperc import Engine, Frame
from bevperc.backends import Backend, select_backend
from bevperc.bundle import Bundle
from bevperc.config import ModelConfig, presets
from bevperc.frame import NUSCENES_CAMERAS
from bevperc.models.generated import generated_frames
from bevperc.timing import looped

MODELS = ("sparse4d-v3-r50", "bevfusion-det")
COLUMNS = ("Workload", "Export, s", "Load, s", "Frame, ms", "Yardsticks", "(a), ms", "(b), ms", "Speed-up", "CLI, s")
CLI_FRAMES = 4
MIN_SECONDS = 3.0  # Of timed frames, after one of warm-up.


class Workload(NamedTuple):
    preset: str
    settings: dict[str, Any] | None = None
    points: Sequence[int] = ()  # A row for each count.


WORKLOADS = {preset: Workload(preset) for preset in presets()}
for preset in MODELS:
    for count in (1, 12):
        WORKLOADS[f"{preset}, cameras: {count}"] = Workload(preset, {"cameras": [f"c{n}" for n in range(count)]})
    WORKLOADS[f"{preset}, 512x1408"] = Workload(preset, {"images": {"input_size": [512, 1408], "scale": 0.88}})
WORKLOADS["bevfusion-det-lidar, points"] = Workload(
    "bevfusion-det-lidar", {"max_points": 3_000_000}, (30_000, 300_000, 3_000_000)
)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def bevperc(*arguments: object) -> float:
    command = [sys.executable, "-m", "bevperc", *map(str, arguments)]
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True))


def time_engine(bundle: Path, backend: Backend, frames: Sequence[Frame]) -> tuple[float, float]:
    """Seconds to load, and the median frame's milliseconds."""
    start = time.perf_counter()
    with Engine(bundle, backend) as engine:
        load, drive = time.perf_counter() - start, looped(frames)
        times = [seconds(lambda: engine.run(next(drive)))]
        while sum(times[1:]) < MIN_SECONDS:
            times.append(seconds(lambda: engine.run(next(drive))))
    return load, 1e3 * statistics.median(times[1:])


def make_frames(config: ModelConfig, shared: Path | None, points: int | None) -> list[Frame]:
    frames = list(generated_frames(config, 2))
    if (cloud := frames[0].points) is None or config.cloud is None:
        return frames
    if shared:
        cloud = np.fromfile(shared / "data/clouds/ten-sweeps.f16", np.float16).reshape(-1, 5).astype(np.float32)
        cloud = cloud[:, [4 if column is None else column for column in config.cloud.scan_columns]]
    if points:  # A denser scan of the same surfaces.
        random = np.random.default_rng(0)
        cloud = random.choice(cloud, points)
        cloud[:, :3] += random.normal(0, 0.02, (points, 3))
    return [replace(frame, points=np.ascontiguousarray(cloud)) for frame in frames]


def measure(name: str, options: argparse.Namespace, scratch: Path) -> None:
    workload, bundle = WORKLOADS[name], scratch / "bundle"
    (file := scratch / "config.yaml").write_text(
        yaml.safe_dump({"extends": workload.preset, **(workload.settings or {})})
    )
    data = ("--nuscenes", options.shared / "data/nuscenes") if options.shared else ()
    calibration = (*data, "--limit", 2) if options.precision == "int8" else ()
    export = bevperc(
        "export", "--config", file, "--random-weights", "--precision", options.precision, *calibration, "--out", bundle
    )
    config, ours = Bundle(bundle).manifest.config, select_backend(options.backend, options.device)
    cli = "-"
    if data and not workload.settings and config.cameras in ((), NUSCENES_CAMERAS):
        where = "--backend", options.backend, "--device", options.device
        cli = f"{bevperc('run', bundle, *data, '--limit', CLI_FRAMES, '--out', scratch / 'out', *where):.0f}"
    for points in workload.points or [0]:
        frames = make_frames(config, None if "demo" in name else options.shared, points)
        load, frame = time_engine(bundle, ours, frames)
        kinds = (False, True) if ours.device.type == "cuda" else (False,)
        baselines = [time_engine(bundle, Baseline(ours.device, frames, compiled=kind), frames)[1] for kind in kinds]
        cells = [f"{name}: {points:,}" if points else name, f"{export:.0f}", f"{load:.1f}", f"{frame:.4g}"]
        cells += [f"{frame / options.yardstick:.2f}" if options.yardstick else "-"]
        cells += [*(f"{value:.5g}" for value in baselines), "-"][:2]
        print("|", " | ".join([*cells, ", ".join(f"{value / frame:.1f}" for value in baselines), cli]), "|", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=f"of: {'; '.join(WORKLOADS)}")
    parser.add_argument("--shared", type=Path, help="holds yardstick.py and data/")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--yardstick", type=float, help=argparse.SUPPRESS)  # Given only to a row's own process.
    options = parser.parse_args()
    if options.yardstick is not None:
        with tempfile.TemporaryDirectory() as scratch:
            measure(options.workloads[0], options, Path(scratch))
        return 0
    flags = [f"--{key}={value}" for key, value in vars(options).items() if value and key != "workloads"]
    print("|", " | ".join(COLUMNS), "|\n" + "| --- " * len(COLUMNS) + "|", flush=True)
    on_cpu = options.shared and select_backend(options.backend, options.device).device.type == "cpu"
    failures = 0
    for name in options.workloads:
        unit = float(subprocess.check_output([sys.executable, options.shared / "yardstick.py"])) if on_cpu else 0
        failures += (
            subprocess.call([sys.executable, "-m", "benchmarks.frames", name, *flags, f"--yardstick={unit}"]) != 0
        )
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())
