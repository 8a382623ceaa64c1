"""Says where a GPU frame's time goes: the upload, the graph's replay, and each step's kernels."""

import argparse
import statistics
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from benchmarks.frames import make_frames
from bevperc.backends import Backend, select_backend
from bevperc.bundle import Bundle
from bevperc.models import create_model
from bevperc.runtime.executor import Executor, load_steps
from bevperc.runtime.stream import SharedExecutor, Stream
from bevperc.runtime.transfer import Transfer
from bevperc.timing import looped

REPEATS = 100
KERNELS_SHOWN = 14


def median_ms(work: Callable[[], object], backend: Backend) -> float:
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        work()
        backend.synchronize()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times)


def print_kernels(executor: Executor) -> None:
    known = executor.given()
    for name, step in executor.steps.items():
        with profile(activities=[ProfilerActivity.CUDA]) as recorded:
            known |= step(known)
            executor.backend.synchronize()
        kernels = [event for event in recorded.events() if event.device_type == DeviceType.CUDA]
        launches, microseconds = Counter(kernel.name for kernel in kernels), Counter[str]()
        for kernel in kernels:
            microseconds[kernel.name] += round(kernel.device_time)
        print(f"{name}: {len(kernels)} launches, {microseconds.total()} us")
        for kernel_name, spent in microseconds.most_common(KERNELS_SHOWN):
            print(f"  {spent:5} us in {launches[kernel_name]:3}  {kernel_name[:130]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--shared", type=Path, help="holds data/, with a real cloud")
    options = parser.parse_args()

    bundle, backend = Bundle(options.bundle), select_backend(options.backend, "cuda")
    model = create_model(bundle.manifest.config)
    executor = Executor(model, bundle, backend, load_steps(model, bundle, backend))
    stream, frames = Stream(SharedExecutor(executor)), make_frames(model.config, options.shared, None)
    drive = looped(frames)
    whole = median_ms(lambda: stream.run(next(drive)), backend)
    in_use, reserved = torch.cuda.max_memory_allocated() / 1e6, torch.cuda.memory_reserved() / 1e6
    with backend.active():
        inputs = Transfer(model.inputs, backend.device)
        upload = median_ms(lambda: inputs.upload(model.feed(frames[0], None)), backend)
        replay = median_ms(executor.compute, backend)
        print_kernels(executor)
    print(
        f"frame {whole:.2f} ms: upload {upload:.2f}, replay {replay:.2f}, the rest {whole - upload - replay:.2f}; "
        f"PyTorch holds {reserved:.0f} MB, and used at most {in_use:.0f} at once"
    )


if __name__ == "__main__":
    main()
