"""Runs one frame's tensors through the steps, at fixed addresses so that a GPU can replay them."""

import time
from collections.abc import Mapping
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from bevperc.backends import Backend
from bevperc.backends.pytorch import module_runner
from bevperc.bundle import Bundle
from bevperc.errors import BundleError, OutputError
from bevperc.frame import Frame
from bevperc.models.base import Model, Motion
from bevperc.runtime.arena import Arena
from bevperc.runtime.branches import Branches, crossing_tensors
from bevperc.runtime.capture import capture
from bevperc.runtime.transfer import Transfer
from bevperc.steps import Wiring, run_steps, spent_after, walk
from bevperc.tensors import Runner, TensorSpec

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


class Executor:
    """Holds no stream's history, so that streams can share it. It serves one thread at a time."""

    def __init__(self, model: Model, bundle: Bundle, backend: Backend, steps: Mapping[str, Runner]) -> None:
        self.model, self.backend, self.steps = model, backend, steps
        self._precision = bundle.manifest.precision
        preparations, stages = model.preparations(), {stage.name: stage for stage in bundle.manifest.stages}
        rare = {name: step for name, step in preparations.items() if step.calibration_only}
        self._calibration_steps = {name: steps[name] for name in rare}
        self._frame_steps = {name: step for name, step in steps.items() if name not in rare}
        self._calibration: object = None  # What the outputs of those rare steps now stand for.

        produced = model.prepared_specs() | {name: spec for s in stages.values() for name, spec in s.outputs.items()}
        results = {name: produced[name] for name in model.results} | {FINITE: TensorSpec("bool", ())}
        state = {name: entry.spec for name, entry in model.state.items()}
        kept = {name: spec for step in rare.values() for name, spec in step.output_specs.items()}
        with backend.active():
            self._inputs, self._results = Transfer(model.inputs, backend.device), Transfer(results, backend.device)
            self._state, self._next_state = Arena(state, backend.device), Arena(state, backend.device)
            self._calibrated = Arena(kept, backend.device)
            self._targets = {entry.output: self._next_state.tensors[name] for name, entry in model.state.items()}
            self._targets |= {name: self._results.on_device.tensors[name] for name in model.results}
            wiring: dict[str, Wiring] = {**preparations, **stages}
            crossing = crossing_tensors(wiring, model.side_branch)
            # A tensor that crosses streams stays to the frame's end. PyTorch would hand its memory back to the
            # stream that made it, while the other might still be reading.
            self._spent = spent_after(wiring, set(self._targets).union(*crossing.values()))
            self._branches = self._frame_graph = self._calibration_graph = None
            if backend.stream and backend.capturable:
                if model.side_branch:
                    self._branches = Branches(backend.stream, model.side_branch, crossing)
                self._frame_graph = capture(self._launch, backend.stream)
                if self._frame_graph and rare:
                    self._calibration_graph = capture(self._calibrate, backend.stream, sharing=self._frame_graph)

    @property
    def captured(self) -> bool:
        return self._frame_graph is not None

    def new_state(self) -> Tensor:
        with self.backend.active():
            return torch.zeros_like(self._state.bytes)

    def run(self, frame: Frame, motion: Motion | None, state: Tensor) -> dict[str, np.ndarray]:
        """The model's results for a checked frame. `state` moves on only if the whole frame succeeds."""
        with self.backend.active():
            self._upload(frame, motion)
            if self.model.state:
                self._restore(state, reset=motion is None)
            self.compute()
            results = self._results.download()
            if not results.pop(FINITE):
                advice = "" if self._precision == "fp32" else " `bevperc verify` tells whether fp16 overflows."
                raise OutputError(
                    f"{self._first_non_finite()} gave NaN or infinity, so this frame was dropped.{advice}"
                )
            if self.model.state:
                state.copy_(self._next_state.bytes)
        return results

    def compute(self) -> None:
        """Runs the steps on what was last uploaded. Call it while the backend is active."""
        (self._frame_graph.replay if self._frame_graph else self._launch)()

    def given(self) -> dict[str, Tensor]:
        """What the last frame's steps started from."""
        return self._inputs.on_device.tensors | self._state.tensors | self._calibrated.tensors

    def time_steps(self) -> dict[str, float]:
        """Run the last frame again as plain launches, and return each step's seconds. No state moves."""
        seconds = {}
        with self.backend.active():
            self.backend.synchronize()
            start = time.perf_counter()
            for name in walk(self._calibration_steps | self._frame_steps, self.given(), self._spent):
                self.backend.synchronize()
                now = time.perf_counter()
                seconds[name], start = now - start, now
        return seconds

    def _upload(self, frame: Frame, motion: Motion | None) -> None:
        if (calibration := _calibration_of(frame)) == self._calibration:
            self._inputs.upload(self.model.feed(frame, motion))
            return
        self._calibration = None  # In case what follows fails half way.
        self._inputs.upload(self.model.feed_all(frame, motion))
        (self._calibration_graph.replay if self._calibration_graph else self._calibrate)()
        self._calibration = calibration

    def _restore(self, state: Tensor, *, reset: bool) -> None:
        self._state.bytes.copy_(state)
        for name, entry in self.model.state.items():
            if reset and not entry.survives_reset:
                self._state.tensors[name].zero_()

    def _calibrate(self) -> None:
        known = run_steps(self._calibration_steps, self._inputs.on_device.tensors)
        for name, kept in self._calibrated.tensors.items():
            kept.copy_(known[name])

    def _launch(self) -> None:
        steps = self._branches.placed(self._frame_steps) if self._branches else self._frame_steps
        with self._branches.frame() if self._branches else nullcontext():
            known = run_steps(steps, self.given(), self._spent)
        for name, target in self._targets.items():
            target.copy_(known[name])
        numbers = [target.flatten() for target in self._targets.values() if target.is_floating_point()]
        finite = self._results.on_device.tensors[FINITE]
        if numbers:
            finite.copy_(torch.cat(numbers).isfinite().all())
        else:
            finite.fill_(True)

    def _first_non_finite(self) -> str:
        known = self.given()
        checked = set(known)
        for step in walk(self._frame_steps, known, self._spent):
            for name in (name for name in known if name not in checked):
                if not known[name].isfinite().all():
                    return f"The stage {step} (output {name})"
            checked |= known.keys()
        return "A stage"


def _calibration_of(frame: Frame) -> list[tuple[bytes, bytes] | None]:
    """Equal for two checked frames whose cameras have the same matrices, and are masked alike."""
    return [
        (np.asarray(camera.intrinsics).tobytes(), np.asarray(camera.extrinsics).tobytes()) if camera else None
        for camera in frame.cameras.values()
    ]
