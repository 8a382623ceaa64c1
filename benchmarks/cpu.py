"""Times a bundle on the CPU in yardsticks, on real images and a real ten-sweep cloud. Prints one table row."""

import argparse
import subprocess
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from bevperc.backends import select_backend
from bevperc.bundle import Bundle
from bevperc.datasets import NuScenes
from bevperc.runtime.benchmark import benchmark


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
        return float(subprocess.check_output([sys.executable, options.shared / "yardstick.py"]))

    before = yardstick()
    figures = benchmark(options.bundle, select_backend(options.backend, "cpu"), frames, options.frames)
    unit, median = (before + yardstick()) / 2, figures["latency_ms"]["p50"]
    stages = ", ".join(f"{name} {value:.0f}" for name, value in figures["stages_ms"].items())
    print(f"| {median:.0f} ms | {median / unit:.2f} of {unit:.0f} ms | {figures['peak_host_mb']:.0f} MB | {stages} |")


if __name__ == "__main__":
    main()
