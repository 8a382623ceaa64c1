"""Runs the GPU tests and timings within ten minutes, and writes a short table.

It works from a checkout, with no network and without installing bevperc. Each step is a process of its own,
so a crash or a hang costs one row. `--cpu` runs the same steps without a GPU.
"""

import argparse
import contextlib
import importlib.metadata
import importlib.util
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = {"bevperc": "bevperc", "bevperc_plugins": "plugins/bevperc_plugins", "bevperc_presets": "export"}
BEVPERC = (sys.executable, "-m", "bevperc")
PYTEST = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider")
MODELS = ["sparse4d-v3-r50", "bevfusion-det"]
TESTS = {
    "operators": ["tests/plugins"],
    "Sparse4D": ["--ignore", "tests/plugins", "-k", "not fusion"],
    "BEVFusion": ["--ignore", "tests/plugins", "-k", "fusion"],
}
THREADS_PER_JOB = 3
SENSOR_RATE = 20  # Frames a second.


def last_line(printed: str) -> str:
    return printed.strip().rpartition("\n")[2]


class Session:
    """Runs steps against one deadline, rewriting the table after each."""

    def __init__(self, out: Path, environment: dict[str, str], seconds: float) -> None:
        self.out, self.environment, self.deadline = out, environment, time.monotonic() + seconds
        self.rows = ["| Step | Outcome | Seconds | Result |", "| --- | --- | --- | --- |"]
        self.all_passed = True
        self._writing = threading.Lock()
        (out / "gpu.log").write_text("")

    def step(self, name: str, *command: object, summary: Callable[[str], str] = last_line) -> bool:
        start = time.monotonic()
        status, printed, errors = self._run(list(map(str, command)), self.deadline - start)
        outcome = "ok" if status == 0 else "OUT OF TIME" if status is None else "FAILED"
        result = summary(printed) if status == 0 else last_line(printed if "failed" in printed else printed + errors)
        with self._writing:
            self.all_passed &= status == 0
            self.rows.append(f"| {name} | {outcome} | {time.monotonic() - start:.0f} | {result.replace('|', '/')} |")
            print(self.rows[-1], flush=True)
            (self.out / "gpu.md").write_text("\n".join(self.rows) + "\n", encoding="utf-8")
            with (self.out / "gpu.log").open("a", encoding="utf-8") as log:
                log.write(f"=== {name}\n{errors}{printed}\n")
        return status == 0

    def _run(self, command: list[str], seconds: float) -> tuple[int | None, str, str]:
        if seconds < 1:
            return None, "not started", ""
        # `timeout` also stops whatever the step has started.
        limited = ["timeout", "--signal=KILL", f"{seconds + 0.1:.1f}", *command]
        done = subprocess.run(limited, cwd=ROOT, env=self.environment, capture_output=True, text=True)
        return (None if time.monotonic() >= self.deadline else done.returncode), done.stdout, done.stderr


def checkout_environment(scratch: Path, *, cpu: bool) -> dict[str, str]:
    """An environment in which this checkout looks installed."""
    for package, folder in PACKAGES.items():
        (scratch / package).symlink_to(ROOT / folder)
    command = scratch / "bin/bevperc"
    command.parent.mkdir()
    command.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m bevperc "$@"\n')
    command.chmod(0o755)
    return {
        "ORT_DISABLE_TELEMETRY": "1",
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, [str(scratch), os.environ.get("PYTHONPATH")])),
        "PATH": f"{command.parent}{os.pathsep}{os.environ['PATH']}",
        "BEVPERC_CACHE": str(scratch / "cache"),
        **({"CUDA_VISIBLE_DEVICES": ""} if cpu else {}),
    }


def describe_machine(device: str) -> None:
    """The first step. Prints the backends that run on `device`, then the hardware and versions."""
    import onnxruntime
    import torch

    from bevperc.backends import select_backend
    from bevperc.errors import BackendError
    from bevperc.timing import describe_hardware

    place = select_backend("torch", device).device
    backends = ["torch"]
    for name in ("tensorrt", "tensorrt-rtx"):
        with contextlib.suppress(BackendError):
            backends.append(select_backend(name, device).name)
    if device == "cpu" or "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        backends.append("onnxruntime")
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("triton", "numpy"))
    print(*backends)
    print(f"{describe_hardware(place)}; Python {sys.version.split()[0]}, torch {torch.__version__}, {versions}")


def frame_figures(file: Path, printed: str) -> str:
    figures = json.loads(file.read_text())
    stages = ", ".join(f"{name} {value:.2f}" for name, value in figures["stages_ms"].items())
    return (
        "p50 {p50:.2f} ms, p99 {p99:.2f} ms".format(**figures["latency_ms"])
        + f"; {figures['peak_device_mb']:.0f} MB on the device; CUDA graph: {figures['cuda_graph']}; {stages}"
    )


def operator_figures(printed: str) -> str:
    figures = json.loads(last_line(printed))
    return "; ".join(f"{name}: {t['ms']:.3f} ms (floor {t['floor_ms']:.3f})" for name, t in figures.items())


def on_frames(script: str, bundle: Path, backend: str, options: argparse.Namespace) -> list[object]:
    """The command for one of the scripts that time a bundle's frames."""
    shared = ["--shared", options.shared.resolve()] if options.shared else []
    return [sys.executable, "-m", f"benchmarks.{script}", bundle, "--backend", backend, *shared]


def time_drives(session: Session, bundle: Path, backend: str, options: argparse.Namespace) -> None:
    """The same frames back to back, at a sensor's pace, and through each baseline."""
    name, medians = bundle.parent.name, []
    drive = on_frames("drive", bundle, backend, options)
    drive += ["--device", "cpu", "--frames", 5] if options.cpu else ["--device", "cuda"]

    def latency(printed: str) -> str:
        paces = json.loads(last_line(printed))
        medians.append(paces["back to back"]["p50"])
        return "; ".join(
            "{}: p50 {p50:.2f} ms, p99 {p99:.2f}, max {max:.2f}".format(pace, **each) for pace, each in paces.items()
        )

    def beside_ours(printed: str) -> str:
        return f"{latency(printed)}; {medians[-1] / medians[0]:.1f} times ours"

    if not session.step(f"{name}: drive, {backend}", *drive, "--rate", SENSOR_RATE, summary=latency):
        return
    for baseline in "a" if options.cpu else "ab":  # The second is a CUDA graph.
        session.step(f"{name}: baseline ({baseline})", *drive, "--baseline", baseline, summary=beside_ours)


def run_steps(session: Session, scratch: Path, options: argparse.Namespace) -> None:
    """Correctness first, so that only timings are lost if time runs out."""
    device = "cpu" if options.cpu else "cuda"
    backends: list[str] = []

    def note_backends(printed: str) -> str:
        backends.extend(printed.splitlines()[-2].split())
        return last_line(printed)

    if not session.step("machine", sys.executable, __file__, "--describe", device, summary=note_backends):
        return
    if options.shared and not importlib.util.find_spec("nuscenes"):
        session.environment["PYTHONPATH"] += f"{os.pathsep}{ROOT / 'tests/doubles/devkit'}"

    def check(config: str) -> None:
        work, name = scratch / Path(config).stem, Path(config).stem
        if options.shared:
            script = sys.executable, options.shared.resolve() / "conformance/check.py"
            arguments = config, "--backend", backends[0], "--precision", options.precision, "--work", work
            session.step(f"{name}: conformance, {backends[0]}", *script, *arguments)
        else:
            export = "--config", config, "--random-weights", "--precision", options.precision, "--out", work / "bundle"
            session.step(f"{name}: export", *BEVPERC, "export", *export, summary=lambda _: "random weights")
        for backend in backends:
            where = "--backend", backend, "--device", device
            session.step(f"{name}: verify, {backend}", *BEVPERC, "verify", work / "bundle", *where, "--limit", 2)

    # Most of this time is compiling, on the host, so the jobs run side by side.
    jobs: list[Callable[[], object]] = [partial(check, config) for config in options.config]
    tests = {} if options.no_tests else TESTS
    jobs += [partial(session.step, f"tests: {name}", *PYTEST, "-m", "device", *which) for name, which in tests.items()]
    session.environment["OMP_NUM_THREADS"] = str(min(os.cpu_count() or 1, THREADS_PER_JOB))
    with ThreadPoolExecutor(max((os.cpu_count() or 1) // THREADS_PER_JOB, 1)) as pool:
        list(pool.map(lambda job: job(), jobs))
    del session.environment["OMP_NUM_THREADS"]

    for name, backend in itertools.product((Path(config).stem for config in options.config), backends):
        file = session.out / f"bench-{name}-{backend}.json"
        bench = *BEVPERC, "bench", scratch / name / "bundle", "--backend", backend, "--device", device, "--json", file
        frames = 5 if options.cpu else 200
        session.step(f"{name}: frame, {backend}", *bench, "--frames", frames, summary=partial(frame_figures, file))
    bundles = {Path(config).stem: scratch / Path(config).stem / "bundle" for config in options.config}
    for bundle in bundles.values():
        time_drives(session, bundle, backends[0], options)
    for name, bundle in () if options.cpu else bundles.items():
        session.step(f"{name}: breakdown, {backends[0]}", *on_frames("breakdown", bundle, backends[0], options))
    operators = sys.executable, ROOT / "benchmarks/operators.py", "--device", device
    session.step("operators", *operators, summary=operator_figures)

    if not options.cpu and shutil.which("compute-sanitizer"):
        # PyTorch's allocator would hide an overrun inside one of its large blocks.
        session.environment["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
        chosen = "-m", "device and not long", "tests/plugins", "tests/models", "-k", "published or borders or overflows"
        session.step("compute-sanitizer", "compute-sanitizer", "--error-exitcode", 1, *PYTEST, *chosen)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results"), help="the folder for gpu.md, its log and JSON")
    parser.add_argument("--cpu", action="store_true", help="run the same steps without a GPU")
    parser.add_argument("--no-tests", action="store_true", help="leave out the test suite")
    parser.add_argument("--shared", type=Path, help="a folder of conformance cases, to use in place of random weights")
    parser.add_argument("--config", nargs="+", default=MODELS, help="the models to check and time")
    parser.add_argument("--precision", default="fp16", choices=["fp32", "fp16"])
    parser.add_argument("--seconds", type=float, default=570, help="steps still running after this long are stopped")
    parser.add_argument("--describe", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.describe:
        describe_machine(options.describe)
        return 0
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        session = Session(options.out.resolve(), checkout_environment(Path(scratch), cpu=options.cpu), options.seconds)
        run_steps(session, Path(scratch), options)
    print(f"Wrote {options.out / 'gpu.md'}")
    return 0 if session.all_passed else 1


if __name__ == "__main__":
    sys.exit(main())
