"""Builds, verifies and times a small model on a backend, in a process that may crash without taking ours along."""

import multiprocessing
import os
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from bevperc.backends import select_backend
from bevperc.bundle import Bundle
from bevperc.errors import BackendError
from bevperc.models import create_model
from bevperc.models.generated import generated_frames
from bevperc.runtime.executor import load_steps
from bevperc.timing import benchmark
from bevperc.verification import stages

TIMED_FRAMES = 20


class Choice(NamedTuple):
    backend: str
    plugins: bool = True

    def __str__(self) -> str:
        return self.backend if self.plugins else f"{self.backend} --no-plugins"


class Verdict(NamedTuple):
    passed: bool
    text: str


def installed() -> Iterator[Choice]:
    if find_spec("tensorrt"):
        yield from (Choice("tensorrt"), Choice("tensorrt", plugins=False))
    if find_spec("tensorrt_rtx"):
        yield Choice("tensorrt-rtx")
    yield from (Choice("torch"), Choice("onnxruntime"))


def try_backend(choice: Choice, device: str, bundles: list[Path], cache: Path) -> list[Verdict]:
    """One verdict for each bundle."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pending = [pool.submit(_try_bundle, choice, device, bundle, cache) for bundle in bundles]
    return [_failure(error) if (error := each.exception()) else each.result() for each in pending]


def _failure(error: BaseException) -> Verdict:
    crashed = isinstance(error, BrokenProcessPool)
    return Verdict(False, "its process crashed" if crashed else f"{type(error).__name__}: {error}")


def _try_bundle(choice: Choice, device: str, folder: Path, cache: Path) -> Verdict:
    os.environ["BEVPERC_CACHE"] = str(cache)  # So that the engines are really built, and none is left behind.
    try:
        backend = select_backend(choice.backend, device, plugins=choice.plugins, only_to_build=True)
    except BackendError as error:
        # An installed backend that does not suit this device is no fault. One that cannot be imported is.
        return Verdict(error.__cause__ is None, f"not tried: {error}")
    bundle, start = Bundle(folder), time.perf_counter()
    with backend.active():
        engines = backend.build(bundle)
    built = f"built {len(engines)} engines in {time.perf_counter() - start:.0f} s, " if engines else ""
    if engines and backend.device.type == "cpu":
        return Verdict(True, f"{built}and ran none, for lack of a GPU")
    config = bundle.manifest.config
    frames = list(generated_frames(config, stages.FRAMES))
    steps = load_steps(create_model(config), bundle, backend)
    if divergence := stages.verify(bundle, backend, steps, frames, uncalibrated=True).divergence():
        return Verdict(False, f"{built}{divergence}")
    timed = benchmark(folder, frames, TIMED_FRAMES, choice.backend, device, plugins=choice.plugins)
    graph = ", as one CUDA graph" if timed["cuda_graph"] else ""
    speed = f"{timed['latency_ms']['p50']:.1f} ms a frame on {timed['device']} in {timed['arithmetic']}{graph}"
    return Verdict(True, f"{built}agrees with PyTorch, {speed}")
