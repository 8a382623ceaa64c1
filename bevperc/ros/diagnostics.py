"""How the node is doing, for /diagnostics and for its log."""

import logging
import math
import time
from collections import Counter
from collections.abc import Sequence

from bevperc.frame import FrameWarning
from bevperc.ros.messages import DIAGNOSTICS, Message, message_class

logger = logging.getLogger(__name__)

OK, WARN, ERROR, STALE = range(4)
IDLE_AFTER, PROBLEM_LASTS, LOG_EVERY = 1.0, 2.0, 10.0  # Seconds.


class Health:
    def __init__(self, name: str, hardware: str) -> None:
        self._name, self._hardware = name, hardware
        self.frames = self.dropped = 0
        self._latency = self._engine = 0.0
        self._warnings: Sequence[FrameWarning] = ()
        self._counts = Counter[str]()
        self._problem = ""
        self._frame_at = self._problem_at = -math.inf
        self._logged_at: dict[object, float] = {}

    @property
    def is_idle(self) -> bool:
        return time.monotonic() - self._frame_at > IDLE_AFTER + self._latency

    def note_frame(self, latency: float, engine: float, warnings: Sequence[FrameWarning]) -> None:
        """In seconds: from the frame's last message to its last output, and the engine's part of that."""
        self.frames, self._frame_at = self.frames + 1, time.monotonic()
        self._latency, self._engine, self._warnings = latency, engine, warnings
        self._counts = self._counts + Counter(warning.kind for warning in warnings)
        for warning in warnings:
            self._log((warning.kind, warning.sensor), warning)

    def note_problem(self, text: str) -> None:
        self._problem, self._problem_at = text, time.monotonic()
        self._log("problem", text)

    def report(self, header: Message) -> Message:
        level, text = (WARN, " ".join(self._warnings)) if self._warnings else (OK, "Running.")
        if time.monotonic() - self._problem_at < PROBLEM_LASTS or (self._problem and not self.frames):
            level, text = ERROR, self._problem
        elif self.is_idle:
            level, text = STALE, "No frames are coming."
        figures = {
            "latency_ms": f"{1e3 * self._latency:.2f}",
            "engine_ms": f"{1e3 * self._engine:.2f}",
            "frames": self.frames,
            "dropped_frames": self.dropped,
            "warnings": self._counts.total(),
        } | {f"warnings.{kind}": count for kind, count in self._counts.items()}
        values = [message_class("diagnostic_msgs/KeyValue")(key, str(value)) for key, value in figures.items()]
        status = message_class("diagnostic_msgs/DiagnosticStatus")(level, self._name, text, self._hardware, values)
        return message_class(DIAGNOSTICS)(header, [status])

    def _log(self, subject: object, text: str) -> None:
        """A dead camera would otherwise fill the log at the frame rate."""
        if (now := time.monotonic()) - self._logged_at.get(subject, -math.inf) > LOG_EVERY:
            self._logged_at[subject] = now
            logger.warning("%s", text)
