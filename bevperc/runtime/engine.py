"""The public face of the runtime."""

import logging
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch

from bevperc.backends import Backend, select_backend
from bevperc.bundle import Bundle
from bevperc.errors import BevpercError
from bevperc.frame import Frame
from bevperc.models import create_model
from bevperc.result import Result
from bevperc.runtime.executor import Executor, load_steps
from bevperc.runtime.history import History
from bevperc.runtime.pipeline import one_ahead, uploaded
from bevperc.runtime.verification import approve_new_engines
from bevperc.sensors.checker import FrameChecker
from bevperc.sensors.sweeps import SweepBuffer

logger = logging.getLogger(__name__)


class Engine:
    """Runs a bundle, frame by frame. Any thread may call it; frames run one at a time.

    `backend` is auto, tensorrt, tensorrt-rtx, onnxruntime or torch, and `device` auto, cpu, cuda or cuda:N.
    `plugins=False` has tensorrt run the custom operators between engines instead of inside them.
    """

    def __init__(
        self, bundle: str | Path, backend: str | Backend = "auto", *, device: str = "auto", plugins: bool = True
    ) -> None:
        opened = Bundle(bundle)
        chosen = backend if isinstance(backend, Backend) else select_backend(backend, device, plugins=plugins)
        self.manifest = opened.manifest
        self.precision = chosen.arithmetic(self.manifest.precision)
        note = "" if self.precision == self.manifest.precision else f", since it has no {self.manifest.precision} there"
        logger.info("Using %s on %s, in %s%s", chosen.name, chosen.device, self.precision, note)
        self.cameras, self.classes = self.manifest.config.cameras, self.manifest.config.classes
        self.views = self.manifest.views
        self.backend, self.device = chosen.name, chosen.device
        self._model, self._checker = create_model(self.manifest.config), FrameChecker(self.manifest.config)
        steps = load_steps(self._model, opened, chosen)
        approve_new_engines(opened, chosen, steps)
        self._executor: Executor | None = Executor(self._model, opened, chosen, steps)
        self.uses_cuda_graph = self._executor.captured
        self._upload_stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        self._lock = threading.Lock()
        self._history = self._new_history()

    def run(self, frame: Frame) -> Result:
        """Run the next frame of the engine's own stream."""
        return self._advance(self._history, self._checked(frame))

    def run_all(self, frames: Iterable[Frame]) -> Iterator[Result]:
        """`run` on each frame in turn. On a GPU it reads one frame ahead, whose upload overlaps this one."""
        return self._advance_all(self._history, frames)

    def reset(self) -> None:
        """Forget earlier frames. Track ids count on, so none is reused."""
        self._forget(self._history)

    def stream(self) -> "Stream":
        """Another sequence of frames through the same engines, with its own history and track ids."""
        return Stream(self)

    def sweep_buffer(self) -> SweepBuffer:
        """One that accumulates scans as this model's training did."""
        if (cloud := self.manifest.config.cloud) is None:
            raise BevpercError("This model reads no points, so it needs no sweep buffer.")
        return SweepBuffer(**cloud.model_dump())

    def time_stages(self) -> dict[str, float]:
        """Each stage's seconds on the last frame, run again without the CUDA graph. No history changes."""
        with self._exclusive() as executor:
            return executor.time_steps()

    def close(self) -> None:
        """Wait for the frame in flight, then let go of the engines and their memory."""
        with self._lock:
            self._executor = None

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @contextmanager
    def _exclusive(self) -> Iterator[Executor]:
        with self._lock:
            if self._executor is None:
                raise BevpercError("This engine is closed. Open a new one.")
            yield self._executor

    def _new_history(self) -> History:
        with self._exclusive() as executor:
            return History(self._model, executor)

    def _checked(self, frame: Frame) -> Frame:
        return self._checker.check(frame)

    def _advance_all(self, history: History, frames: Iterable[Frame]) -> Iterator[Result]:
        ready: Iterator[Frame] = map(self._checked, frames)
        if self._upload_stream:
            ready = one_ahead(ready, partial(uploaded, stream=self._upload_stream))
        return (self._advance(history, frame) for frame in ready)

    def _advance(self, history: History, frame: Frame) -> Result:
        with self._exclusive() as executor:
            return history.advance(frame, executor)

    def _forget(self, history: History) -> None:
        with self._lock:
            history.forget()


class Stream:
    """One vehicle's frames, or one scene's. Made by `Engine.stream`."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._history = engine._new_history()

    def run(self, frame: Frame) -> Result:
        return self._engine._advance(self._history, self._engine._checked(frame))

    def run_all(self, frames: Iterable[Frame]) -> Iterator[Result]:
        return self._engine._advance_all(self._history, frames)

    def reset(self) -> None:
        self._engine._forget(self._history)
