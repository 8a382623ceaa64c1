"""The frame loop: check a frame, relate it to the last one, run it, and make its result."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from bevperc.errors import BevpercError
from bevperc.frame import Axes, Frame, FrameWarning
from bevperc.models.base import Motion
from bevperc.result import Result
from bevperc.runtime.executor import Executor
from bevperc.runtime.pipeline import one_ahead, uploaded
from bevperc.sensors.axes import moved_result
from bevperc.sensors.checker import FrameChecker
from bevperc.sensors.continuity import Moment
from bevperc.tracking import Tracker


class SharedExecutor:
    """Lends an executor to one thread at a time, until it is closed."""

    def __init__(self, executor: Executor) -> None:
        self._executor: Executor | None = executor
        self.lock = threading.Lock()
        device = executor.backend.device
        self.upload_stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    @contextmanager
    def borrow(self) -> Iterator[Executor]:
        with self.lock:
            if self._executor is None:
                raise BevpercError("This engine is closed. Open a new one.")
            yield self._executor

    def close(self) -> None:
        with self.lock:
            self._executor = None


class Stream:
    """One vehicle's frames, or one scene's, with their history. `Engine.stream` makes one."""

    def __init__(self, shared: SharedExecutor, axes: Axes = "model", *, track: bool = False) -> None:
        self._shared = shared
        with shared.borrow() as executor:
            self._model, self._state, device = executor.model, executor.new_state(), executor.backend.device
        config = self._model.config
        self._checker, self._tracker = FrameChecker(config, axes, device), None
        if track and config.classes and not config.tracks:
            self._tracker = Tracker(sees_motion=bool(self._model.state or (config.cloud and config.cloud.sweeps)))
        self._last: Moment | None = None
        self._scene: str | None = None

    def run(self, frame: Frame) -> Result:
        return self._advance(self._checker.check(frame))

    def run_all(self, frames: Iterable[Frame]) -> Iterator[Result]:
        """`run` on each frame in turn. On a GPU it reads one frame ahead, whose upload overlaps this one."""
        ready: Iterator[Frame] = map(self._checker.check, frames)
        if self._shared.upload_stream:
            ready = one_ahead(ready, partial(uploaded, stream=self._shared.upload_stream))
        return (self._advance(frame) for frame in ready)

    def reset(self) -> None:
        """Forgets earlier frames. Track ids count on, so none is reused."""
        with self._shared.lock:
            self._last = None

    def _advance(self, frame: Frame) -> Result:
        now = Moment(frame.timestamp, np.asarray(frame.pose))
        with self._shared.borrow() as executor:
            motion, warnings = self._motion(now, frame.scene)
            results = executor.run(frame, motion, self._state)
            self._last, self._scene = now, frame.scene
            result = self._model.finish(results)
            if self._tracker and result.boxes is not None:
                if motion is None:
                    self._tracker.reset()
                result = replace(result, boxes=self._tracker.update(result.boxes, now, motion.seconds if motion else 0))
        if frame.axes == "vehicle":
            result = moved_result(result, self._checker.model_to_vehicle)
        return replace(result, warnings=(*warnings, *frame.warnings, *result.warnings))

    def _motion(self, now: Moment, scene: str | None) -> tuple[Motion | None, list[FrameWarning]]:
        last = self._last
        if last is None or scene != self._scene or not (self._model.state or self._tracker):
            return None, []
        if reason := now.break_since(last, self._model.longest_gap):
            return None, [FrameWarning(f"{reason}, so the stream's history was reset.", "history_reset")]
        motion = Motion(now.seconds_since(last), now.axes_from(last))
        if now.moved_in_no_time(last):
            return motion, [
                FrameWarning("The pose moved and the timestamp did not, which spoils velocities.", "repeated_timestamp")
            ]
        return motion, []
