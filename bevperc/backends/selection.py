"""From what the user asked for, and what the machine has, to a backend."""

import importlib
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnxruntime
import torch

from bevperc.backends.base import Backend
from bevperc.backends.onnx_runtime import CUDA_PROVIDER, OnnxRuntime
from bevperc.backends.pytorch import PyTorch
from bevperc.backends.tensor_rt import TensorRT, version_of
from bevperc.errors import BackendError

logger = logging.getLogger(__name__)

NAMES = ("auto", "tensorrt", "tensorrt-rtx", "onnxruntime", "torch")
EXTRAS = {"tensorrt": "tensorrt", "tensorrt-rtx": "rtx"}
OLDEST_GPU = (8, 0)  # The oldest that Triton supports.
GPU_DEVICE_FILES = ("/dev/nvidia0", "/dev/nvgpu", "/dev/nvhost-gpu")  # A card's, then a Jetson's.
CPU = torch.device("cpu")


def select_backend(
    name: str = "auto", device: str = "auto", *, plugins: bool = True, only_to_build: bool = False
) -> Backend:
    """`auto` takes the fastest that can run. A backend or device asked for by name never falls back."""
    if name not in NAMES:
        raise BackendError(f"There is no backend {name!r}. Choose from {', '.join(NAMES)}.")
    place = _select_device(device)
    if name == "auto":
        name = _fastest(place)
    if name == "torch":
        return PyTorch(place, compiled=place != CPU)
    if name == "onnxruntime":
        if device == "auto" and place != CPU and CUDA_PROVIDER not in onnxruntime.get_available_providers():
            logger.warning("This ONNX Runtime cannot use the GPU. Install onnxruntime-gpu in its place.")
            place = CPU
        return OnnxRuntime(place)
    trt = _bindings(name)
    if place == CPU and not (only_to_build and name == "tensorrt-rtx"):
        raise BackendError(f"{name} needs an NVIDIA GPU, and none is in use. On a CPU, use --backend onnxruntime.")
    if place != CPU and name == "tensorrt-rtx" and not _rtx_supports(trt, place):
        raise BackendError(f"tensorrt-rtx does not support {torch.cuda.get_device_name(place)}. Use tensorrt or torch.")
    return TensorRT(name, trt, place, plugins=plugins and name == "tensorrt")


def select_backends(name: str = "auto", device: str = "auto", *, plugins: bool = True) -> Iterator[Backend]:
    """That one, and for `auto`, those to go on to if its engines fail."""
    yield (first := select_backend(name, device, plugins=plugins))
    if name == "auto" and first.name in EXTRAS:
        if first.name == "tensorrt" and plugins:
            yield select_backend(first.name, device, plugins=False)
        yield select_backend("torch", device)


def _select_device(request: str) -> torch.device:
    if request == "cpu":
        return CPU
    match = re.fullmatch(r"auto|cuda(?::(\d+))?", request)
    if not match:
        raise BackendError(f"There is no device {request!r}. Use auto, cpu, cuda or cuda:N.")
    index = int(match[1]) if match[1] else torch.cuda.current_device() if torch.cuda.is_available() else 0
    problem = gpu_problem(index)
    if problem is None:
        return torch.device("cuda", index)
    if request != "auto":
        raise BackendError(f"Cannot use {request}: {problem}.")
    if torch.cuda.is_available() or any(Path(file).exists() for file in GPU_DEVICE_FILES):
        logger.warning("A GPU is present but cannot be used: %s.", problem)
    return CPU


def gpu_problem(index: int) -> str | None:
    if not torch.cuda.is_available():
        return f"PyTorch {torch.__version__} sees no GPU; it needs a CUDA build that the driver supports"
    if index >= torch.cuda.device_count():
        return f"the last GPU is cuda:{torch.cuda.device_count() - 1}"
    if (capability := torch.cuda.get_device_capability(index)) < OLDEST_GPU:
        return "its compute capability is {}.{}, and the kernels need {}.{}".format(*capability, *OLDEST_GPU)
    try:
        importlib.import_module("triton")
    except ImportError:
        return "the kernels need Triton, which is not installed"
    return None


def _fastest(device: torch.device) -> str:
    if device == CPU:
        return "onnxruntime"
    for name in EXTRAS:
        try:
            trt = _bindings(name)
        except BackendError as error:
            logger.debug("%s", error)
            continue
        if name == "tensorrt" or _rtx_supports(trt, device):
            return name
    return "torch"


def _bindings(name: str) -> Any:
    try:
        trt = importlib.import_module(name.replace("-", "_"))
    except (ImportError, OSError) as error:
        raise BackendError(f"Cannot import {name} ({error}). Install bevperc's `{EXTRAS[name]}` extra.") from error
    if name == "tensorrt" and version_of(trt) < (10, 3):
        raise BackendError(f"TensorRT {trt.__version__} is too old. Install 10.3 or later.")
    return trt


def _rtx_supports(trt: Any, device: torch.device) -> bool:
    return hasattr(trt.ComputeCapability, "SM{}{}".format(*torch.cuda.get_device_capability(device)))
