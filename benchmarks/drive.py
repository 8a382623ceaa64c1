"""Times one drive through a bundle or a baseline, from host memory to host memory. Prints JSON."""

import argparse
import json
import time
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.baselines import Baseline
from benchmarks.frames import make_frames
from bevperc import Engine, Frame
from bevperc.backends import select_backend
from bevperc.bundle import Bundle
from bevperc.timing import WARM_UP_FRAMES, looped


def latencies(engine: Engine, frames: Sequence[Frame], count: int, rate: float | None) -> list[float]:
    """Milliseconds from each frame's arrival to its result. Between paced frames, clocks and caches cool."""
    drive, times = looped(frames), []
    for frame in islice(drive, WARM_UP_FRAMES):
        engine.run(frame)
    start = time.perf_counter()
    for index, frame in enumerate(islice(drive, count), start=1):
        arrival = start + index / rate if rate else time.perf_counter()
        if (early := arrival - time.perf_counter()) > 0:
            time.sleep(early)
        engine.run(frame)
        times.append(1e3 * (time.perf_counter() - arrival))
    return times


def percentiles(times: Sequence[float]) -> dict[str, float]:
    return {"p50": float(np.median(times)), "p99": float(np.percentile(times, 99)), "max": max(times)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--baseline", choices=["a", "b"], help="time that in place of the backend")
    parser.add_argument("--rate", type=float, help="also time frames that come at this many a second")
    parser.add_argument("--frames", type=int, default=200)
    parser.add_argument("--shared", type=Path, help="holds data/, with a real cloud")
    options = parser.parse_args()

    frames = make_frames(Bundle(options.bundle).manifest.config, options.shared, None)
    backend = select_backend(options.backend, options.device)
    if options.baseline:
        backend = Baseline(backend.device, frames, compiled=options.baseline == "b")
    with Engine(options.bundle, backend) as engine:
        figures = {"back to back": percentiles(latencies(engine, frames, options.frames, None))}
        if options.rate:
            figures[f"at {options.rate:g} Hz"] = percentiles(latencies(engine, frames, options.frames, options.rate))
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
