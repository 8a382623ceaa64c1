"""The versions that decide whether a GPU can be used, and the faults that show in them."""

import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import torch
from onnxruntime.capi import build_and_package_info

from bevperc import __version__
from bevperc.backends.selection import GPU_DEVICE_FILES, gpu_problem

LIBRARIES = re.compile(r"(torch|triton|onnx|onnxruntime|onnxscript|numpy|tensorrt)([-_](gpu|rtx|cu\d+))?")
JETSON_RELEASE = Path("/etc/nv_tegra_release")
DRIVER_SECONDS = 20


@dataclass(frozen=True)
class Machine:
    """It holds no name of a host, user or folder, so that it can go into a public bug report."""

    bevperc: str
    system: str
    libraries: dict[str, str]
    gpus: list[str]
    driver: str | None
    driver_cuda: str | None  # The newest that the driver supports.
    torch_cuda: str | None
    onnxruntime_cuda: str | None
    has_compiler: bool
    unusable: str | None  # Why the first GPU cannot be used, if there is one.

    @classmethod
    def here(cls) -> "Machine":
        installed = {each.name.lower(): each.version for each in metadata.distributions() if each.name}
        jetson = f", {JETSON_RELEASE.read_text().partition(', GCID')[0].strip('# ')}" if JETSON_RELEASE.exists() else ""
        driver, driver_cuda = _driver()
        gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count() * torch.cuda.is_available()))
        has_gpu = driver or torch.cuda.is_available() or any(Path(file).exists() for file in GPU_DEVICE_FILES)
        return cls(
            bevperc=__version__,
            system=f"{platform.platform()}{jetson}, Python {platform.python_version()}",
            libraries={name: version for name, version in sorted(installed.items()) if LIBRARIES.fullmatch(name)},
            gpus=[f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.total_memory / 1e9:.0f} GB" for gpu in gpus],
            driver=driver,
            driver_cuda=driver_cuda,
            torch_cuda=torch.version.cuda,
            onnxruntime_cuda=getattr(build_and_package_info, "cuda_version", None),
            has_compiler=any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang"))),
            unusable=gpu_problem(0) if has_gpu else None,
        )

    def problems(self) -> Iterator[str]:
        if {"onnxruntime", "onnxruntime-gpu"} <= self.libraries.keys():
            yield "onnxruntime and onnxruntime-gpu overwrite each other's files. Uninstall both, then install one."
        if self.unusable:
            yield f"The GPU cannot be used: {self.unusable}."
        if self.driver_cuda and _major(self.torch_cuda) > _major(self.driver_cuda):
            yield (
                f"PyTorch is built for CUDA {self.torch_cuda}, and the driver supports up to {self.driver_cuda}. "
                f"Update the driver, or install a PyTorch for CUDA {_major(self.driver_cuda)}."
            )
        if not self.gpus:
            return
        if not self.has_compiler:
            yield "Triton needs a C compiler to launch its kernels. Install gcc, or set CC."
        if self.onnxruntime_cuda and _major(self.onnxruntime_cuda) != _major(self.torch_cuda):
            yield (
                f"ONNX Runtime is built for CUDA {self.onnxruntime_cuda} and PyTorch for {self.torch_cuda}, so its "
                f"CUDA provider will not start. Install an onnxruntime-gpu for CUDA {_major(self.torch_cuda)}."
            )
        for name in self.libraries:
            if (match := re.fullmatch(r"tensorrt.cu(\d+)", name)) and int(match[1]) > _major(self.driver_cuda) > 0:
                yield f"{name} needs a newer driver. Update it, or install tensorrt-cu{_major(self.driver_cuda)}."


def _driver() -> tuple[str | None, str | None]:
    with suppress(OSError, subprocess.SubprocessError):
        report = subprocess.check_output(["nvidia-smi", "--query"], text=True, timeout=DRIVER_SECONDS)
        driver, cuda = (re.search(rf"{name} Version\s*: ([\d.]+)", report) for name in ("Driver", "CUDA"))
        return driver[1] if driver else None, cuda[1] if cuda else None
    return None, None


def _major(version: str | None) -> int:
    return int(version.partition(".")[0]) if version else 0
