"""One stream's past, and the rules for when it stops counting."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bevperc.frame import LONGEST_GAP, Frame
from bevperc.models.base import Model, Motion
from bevperc.result import Result
from bevperc.runtime.executor import Executor
from bevperc.runtime.validation import checked


class _Moment(NamedTuple):
    timestamp: float
    pose: np.ndarray
    scene: str | None


class History:
    def __init__(self, model: Model, executor: Executor) -> None:
        self._model = model
        self._state = executor.new_state()
        self._last: _Moment | None = None

    def advance(self, frame: Frame, executor: Executor) -> Result:
        frame = checked(frame, self._model.config)
        now = _Moment(frame.timestamp, np.asarray(frame.pose), frame.scene)
        motion, warnings = self._motion(now)
        results = executor.run(self._model.feed(frame, motion), self._state, reset=motion is None)
        self._last = now
        result = self._model.finish(results)
        return replace(result, warnings=warnings + result.warnings)

    def forget(self) -> None:
        self._last = None

    def _motion(self, now: _Moment) -> tuple[Motion | None, tuple[str, ...]]:
        last = self._last
        if last is None or last.scene != now.scene or not self._model.state:
            return None, ()
        seconds = now.timestamp - last.timestamp
        # To the microsecond, so that rounding makes no gap of exactly two seconds.
        if not 0 <= round(seconds, 6) <= LONGEST_GAP:
            return None, (f"The timestamp moved by {seconds:+.3f} s, so the stream's history was reset.",)
        return Motion(round(seconds, 6), np.linalg.inv(now.pose) @ last.pose), ()
