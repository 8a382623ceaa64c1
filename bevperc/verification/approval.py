"""TensorRT has miscompiled graphs without a word, so no engine is used before it has passed a check once."""

import logging
from collections.abc import Mapping
from functools import partial

import numpy as np
import torch

from bevperc.backends import Backend
from bevperc.backends.engine_cache import store
from bevperc.bundle import Bundle
from bevperc.errors import BackendError
from bevperc.models.base import Model
from bevperc.models.generated import generated_frames
from bevperc.runtime.executor import Executor
from bevperc.sensors.checker import FrameChecker
from bevperc.steps import run_steps
from bevperc.tensors import Runner, Tensors
from bevperc.verification import stages

logger = logging.getLogger(__name__)

TOLERANCE = 1e-3  # Between two runs of the same engines.


def approved_executor(model: Model, bundle: Bundle, backend: Backend, steps: Mapping[str, Runner]) -> Executor:
    approval = backend.approval_file()
    if approval is None or approval.exists():
        return Executor(model, bundle, backend, steps)
    logger.info("Checking the new engines against PyTorch")
    frames = generated_frames(model.config, stages.FRAMES)
    if not (fault := stages.verify(bundle, backend, steps, frames, uncalibrated=True).divergence()):
        executor = Executor(model, bundle, backend, steps)
        fault = _whole_frame_fault(executor)
    if fault:
        raise BackendError(
            f"The engines that {backend.name} built are wrong: {fault}. Try another TensorRT version, "
            "--no-plugins, or --backend torch."
        )
    store(approval, b"")
    return executor


def _whole_frame_fault(executor: Executor) -> str | None:
    """The stages were checked one by one, on fresh copies. A real frame chains them in place, as one CUDA graph."""
    config = executor.model.config
    frame = FrameChecker(config).check(next(generated_frames(config, 1)))
    chained = executor.run(frame, None, executor.new_state())
    with executor.backend.active():
        known = run_steps({name: partial(_on_copies, step) for name, step in executor.steps.items()}, executor.given())
        apart = {name: known[name].to("cpu", torch.float64).numpy() for name in chained}
    for name, values in chained.items():
        if not np.allclose(values, apart[name], TOLERANCE, TOLERANCE):
            return f"in a whole frame, {name} differs from what the same stages give one by one"
    return None


def _on_copies(step: Runner, tensors: Tensors) -> Tensors:
    return {name: tensor.clone() for name, tensor in step(tensors).items()}
