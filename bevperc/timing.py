"""Times `Engine.run` from a frame in host memory to its result in host memory."""

import platform
import re
import resource
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bevperc.backends import select_backend
from bevperc.engine import Engine
from bevperc.frame import Frame

WARM_UP_FRAMES = 3
STAGE_PASSES = 5
LOOP_SECONDS = 0.5  # Between the last frame and the first one again.
MB = 1e6


def benchmark(
    bundle: str | Path,
    frames: Sequence[Frame],
    timed_frames: int,
    backend: str = "auto",
    device: str = "auto",
    *,
    plugins: bool = True,
) -> dict[str, Any]:
    """Loop over `frames`, already decoded, and return what `bevperc bench --json` writes."""
    place = select_backend(backend, device, plugins=plugins).device
    free_before = _free_device_bytes(place)
    start = time.perf_counter()
    with Engine(bundle, backend, device=device, plugins=plugins) as engine:
        load_seconds = time.perf_counter() - start
        least_free = _free_device_bytes(place)
        times = []
        for frame in islice(looped(frames), WARM_UP_FRAMES + timed_frames):
            start = time.perf_counter()
            engine.run(frame)
            times.append(1e3 * (time.perf_counter() - start))
            least_free = min(least_free, _free_device_bytes(place))
        start = time.perf_counter()
        overlapped = islice(looped(frames), timed_frames if engine.device.type == "cuda" else 0)
        pipelined_fps = sum(1 for _ in engine.stream().run_all(overlapped)) / (time.perf_counter() - start)
        peak_host = peak_host_bytes()
        passes = [engine.time_stages() for _ in range(min(STAGE_PASSES, timed_frames))]

    warm_up, timed = times[:WARM_UP_FRAMES], times[WARM_UP_FRAMES:]
    return {
        "backend": engine.backend,
        "device": str(engine.device),
        "hardware": describe_hardware(engine.device),
        "precision": engine.manifest.precision,
        "arithmetic": engine.precision,
        "random_weights": engine.manifest.random_weights,
        "cuda_graph": engine.uses_cuda_graph,
        "frames": timed_frames,
        "load_s": load_seconds,
        "warm_up_ms": warm_up,
        "fps": 1e3 / float(np.mean(timed)),
        "pipelined_fps": pipelined_fps or None,
        "latency_ms": {f"p{rank}": float(np.percentile(timed, rank)) for rank in (50, 90, 99)} | {"max": max(timed)},
        "stages_ms": {name: 1e3 * float(np.median([run[name] for run in passes])) for name in passes[0]},
        "peak_host_mb": peak_host / MB,
        "peak_device_mb": (free_before - least_free) / MB,
    }


def describe_hardware(device: torch.device) -> str:
    processor = _proc_field("/proc/cpuinfo", "model name") or platform.machine()
    host = f"{processor}, {torch.get_num_threads()} threads"
    return f"{torch.cuda.get_device_name(device)}; {host}" if device.type == "cuda" else host


def looped(frames: Sequence[Frame]) -> Iterator[Frame]:
    """The frames again and again, with time still going forward."""
    period = frames[-1].timestamp - frames[0].timestamp + LOOP_SECONDS
    return (replace(frame, timestamp=frame.timestamp + lap * period) for lap in count() for frame in frames)


def _free_device_bytes(device: torch.device) -> int:
    # The driver's figure, because TensorRT and ONNX Runtime allocate behind PyTorch's back.
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0


def peak_host_bytes() -> int:
    if sys.platform == "linux":  # Its `ru_maxrss` starts at the parent process's peak.
        return 1024 * int(_proc_field("/proc/self/status", "VmHWM").split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _proc_field(file: str, name: str) -> str:
    text = Path(file).read_text() if sys.platform == "linux" else ""
    match = re.search(rf"^{name}\s*:\s*(.*)", text, re.MULTILINE)
    return match[1] if match else ""
