"""One stream's past, and the rules for when it stops counting."""

from dataclasses import replace

import numpy as np

from bevperc.frame import Frame
from bevperc.models.base import Model, Motion
from bevperc.result import Result
from bevperc.runtime.executor import Executor
from bevperc.sensors.continuity import Moment


class History:
    def __init__(self, model: Model, executor: Executor) -> None:
        self._model = model
        self._state = executor.new_state()
        self._last: Moment | None = None
        self._scene: str | None = None

    def advance(self, frame: Frame, executor: Executor) -> Result:
        """`frame` has been through `FrameChecker.check`."""
        now = Moment(frame.timestamp, np.asarray(frame.pose))
        motion, warnings = self._motion(now, frame.scene)
        warnings += [f"The camera {name} is None, so it was masked." for name, c in frame.cameras.items() if c is None]
        results = executor.run(frame, motion, self._state)
        self._last, self._scene = now, frame.scene
        result = self._model.finish(results)
        return replace(result, warnings=(*warnings, *result.warnings))

    def forget(self) -> None:
        self._last = None

    def _motion(self, now: Moment, scene: str | None) -> tuple[Motion | None, list[str]]:
        if self._last is None or scene != self._scene or not self._model.state:
            return None, []
        if reason := now.break_since(self._last, self._model.longest_gap):
            return None, [f"{reason}, so the stream's history was reset."]
        return Motion(now.seconds_since(self._last), now.axes_from(self._last)), []
