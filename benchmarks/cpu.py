"""Times a bundle on the CPU in yardsticks, on real images and a real ten-sweep cloud. Prints one table row."""

import argparse
import runpy
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from bevperc import Engine
from bevperc.bundle import Bundle
from bevperc.datasets import NuScenes
from bevperc.timing import WARM_UP_FRAMES, looped, peak_host_bytes

YARDSTICK_PASSES = 9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--shared", type=Path, default=Path("../shared"), help="holds yardstick.py and data/")
    parser.add_argument("--backend", default="onnxruntime")
    parser.add_argument("--frames", type=int, default=10)
    options = parser.parse_args()

    cameras = Bundle(options.bundle).manifest.config.cameras
    cloud = np.fromfile(options.shared / "data/clouds/ten-sweeps.f16", np.float16).reshape(-1, 5).astype(np.float32)
    dataset = NuScenes(options.shared / "data/nuscenes")
    frames = [replace(frame, points=cloud) for frame in islice(dataset.frames(cameras=cameras, points=False), 2)]

    def yardstick() -> float:
        return runpy.run_path(options.shared / "yardstick.py")["yardstick_ms"](YARDSTICK_PASSES)

    # A shared machine's speed drifts, so each frame is held to the yardsticks just before and after it.
    times, units = [], []
    with Engine(options.bundle, options.backend, device="cpu") as engine:
        for frame in islice(looped(frames), WARM_UP_FRAMES + options.frames):
            start = time.perf_counter()
            engine.run(frame)
            times.append(1e3 * (time.perf_counter() - start))
            units.append(yardstick())
        peak = peak_host_bytes() / 1e9
        passes = [engine.time_stages() for _ in range(3)]
    timed = np.array(times[WARM_UP_FRAMES:])
    unit = np.convolve(units, [0.5, 0.5], "valid")[WARM_UP_FRAMES - 1 :]
    stages = ", ".join(f"{1e3 * np.median([each[name] for each in passes]):.0f}" for name in passes[0])
    yardsticks = f"{np.median(timed / unit):.2f} of {np.median(unit):.0f} ms"
    print(f"| {np.median(timed):.0f} ms | {yardsticks} | {peak:.2f} GB | {stages} |")


if __name__ == "__main__":
    main()
