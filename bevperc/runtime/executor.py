"""Runs one frame's tensors through the steps, at fixed addresses so that a GPU can replay them."""

import time
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bevperc.backends import Backend
from bevperc.backends.pytorch import module_runner
from bevperc.bundle import Bundle
from bevperc.errors import BundleError, OutputError
from bevperc.models.base import Feed, Model
from bevperc.runtime.arena import Arena
from bevperc.runtime.capture import capture
from bevperc.runtime.lanes import Lanes
from bevperc.runtime.transfer import Transfer
from bevperc.tensors import Runner, Tensors, TensorSpec

FINITE = "all_finite"


def load_steps(model: Model, bundle: Bundle, backend: Backend) -> dict[str, Runner]:
    bundle.check_files()
    known = model.prepared_specs()
    for stage in bundle.manifest.stages:
        if misfits := [name for name, spec in stage.inputs.items() if known.get(name) != spec]:
            raise BundleError(
                f"{bundle.folder}'s config does not fit the input {misfits[0]} of {stage.name}. Export again."
            )
        known |= stage.outputs
    with backend.active():
        return {
            name: module_runner(step, backend.device) for name, step in model.preparations().items()
        } | backend.load(bundle)


def _lanes(model: Model, bundle: Bundle, backend: Backend) -> Lanes | None:
    if not (model.side_branch and backend.stream and backend.capturable):
        return None
    steps: dict[str, Any] = {**model.preparations(), **{stage.name: stage for stage in bundle.manifest.stages}}
    made = {name for step in model.side_branch for name in steps[step].outputs}
    readers = {name for name, step in steps.items() if name not in model.side_branch and made & set(step.inputs)}
    return Lanes(backend.stream, model.side_branch, readers)


class Executor:
    """Holds no stream's history, so that streams can share it. It serves one thread at a time."""

    def __init__(self, model: Model, bundle: Bundle, backend: Backend, steps: Mapping[str, Runner]) -> None:
        self._model, self._backend, self._steps = model, backend, steps
        self._precision = bundle.manifest.precision
        produced = model.prepared_specs() | {
            name: spec for stage in bundle.manifest.stages for name, spec in stage.outputs.items()
        }
        results = {name: produced[name] for name in model.results} | {FINITE: TensorSpec("bool", ())}
        state = {name: entry.spec for name, entry in model.state.items()}
        with backend.active():
            self._inputs, self._results = (Transfer(model.inputs, backend.device), Transfer(results, backend.device))
            self._state, self._next_state = Arena(state, backend.device), Arena(state, backend.device)
            self._targets = {entry.output: self._next_state.tensors[name] for name, entry in model.state.items()}
            self._targets |= {name: self._results.on_device.tensors[name] for name in model.results}
            self._lanes = _lanes(model, bundle, backend)
            self._replay = capture(self._compute, backend.stream) if backend.stream and backend.capturable else None

    @property
    def captured(self) -> bool:
        return self._replay is not None

    def new_state(self) -> Tensor:
        with self._backend.active():
            return torch.zeros_like(self._state.bytes)

    def run(self, feed: Feed, state: Tensor, *, reset: bool) -> dict[str, np.ndarray]:
        """The model's results. `state` moves on only if the whole frame succeeds."""
        with self._backend.active():
            self._inputs.upload(feed)
            self._state.bytes.copy_(state)
            for name, entry in self._model.state.items():
                if reset and not entry.survives_reset:
                    self._state.tensors[name].zero_()
            (self._replay or self._compute)()
            results = self._results.download()
            if not results.pop(FINITE):
                advice = "" if self._precision == "fp32" else " `bevperc verify` tells whether fp16 overflows."
                raise OutputError(
                    f"{self._first_non_finite()} gave NaN or infinity, so this frame was dropped.{advice}"
                )
            state.copy_(self._next_state.bytes)
        return results

    def time_steps(self) -> dict[str, float]:
        """Run the last frame again as plain launches, and return each step's seconds. No state moves."""
        seconds = {}
        with self._backend.active():
            self._backend.synchronize()
            start = time.perf_counter()
            for name, _ in self._walk():
                self._backend.synchronize()
                now = time.perf_counter()
                seconds[name], start = now - start, now
        return seconds

    def _walk(self, lanes: Lanes | None = None) -> Iterator[tuple[str, Tensors]]:
        known = self._inputs.on_device.tensors | self._state.tensors
        for name, step in self._steps.items():
            with lanes.step(name) if lanes else nullcontext():
                known.update(outputs := step(known))
            yield name, outputs

    def _compute(self) -> None:
        with self._lanes.frame() if self._lanes else nullcontext():
            made = {name: tensor for _, outputs in self._walk(self._lanes) for name, tensor in outputs.items()}
        for name, target in self._targets.items():
            target.copy_(made[name])
        numbers = torch.cat([target.flatten() for target in self._targets.values() if target.is_floating_point()])
        self._results.on_device.tensors[FINITE].copy_(numbers.isfinite().all())

    def _first_non_finite(self) -> str:
        for step, outputs in self._walk():
            for name, tensor in outputs.items():
                if not tensor.isfinite().all():
                    return f"The stage {step} (output {name})"
        return "A stage"
