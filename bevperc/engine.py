"""`Engine`: opens a bundle on a backend. Its frames then take the path in `runtime.stream`."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np

from bevperc.backends import Backend, select_backends
from bevperc.bundle import Bundle
from bevperc.errors import BackendError, BevpercError, ConfigError
from bevperc.frame import LIDAR, Axes, Frame
from bevperc.models import create_model
from bevperc.result import Result
from bevperc.runtime.executor import Executor, load_steps
from bevperc.runtime.stream import SharedExecutor, Stream
from bevperc.sensors.assembler import Assembler
from bevperc.sensors.axes import model_to_vehicle
from bevperc.sensors.needs import Needs
from bevperc.sensors.sweeps import SweepBuffer
from bevperc.verification.approval import approved_executor

logger = logging.getLogger(__name__)


class Engine:
    """Runs a bundle, frame by frame. Any thread may call it; frames run one at a time.

    `backend` is auto, tensorrt, tensorrt-rtx, onnxruntime or torch, and `device` auto, cpu, cuda or cuda:N.
    `plugins=False` has tensorrt run the custom operators between engines instead of inside them.
    `axes="vehicle"` takes frames and gives results in ROS's `base_link`, instead of the model's own axes.
    `track=True` gives track ids to the boxes of a model that has none.
    """

    def __init__(
        self,
        bundle: str | Path,
        backend: str | Backend = "auto",
        *,
        device: str = "auto",
        plugins: bool = True,
        axes: Axes = "model",
        track: bool = False,
    ) -> None:
        if axes not in get_args(Axes):
            raise ConfigError(f"axes is {axes!r}; expected 'model' or 'vehicle'.")
        opened = Bundle(bundle)
        self.axes, self._track = axes, track
        self._model_axes = model_to_vehicle(opened.manifest.config.reference) if axes == "vehicle" else np.eye(4)
        choices = iter([backend]) if isinstance(backend, Backend) else select_backends(backend, device, plugins=plugins)
        executor = _load_first_that_works(opened, choices)
        self.manifest, self.checksum, self.views = opened.manifest, opened.checksum, opened.manifest.views
        self.cameras, self.classes = self.manifest.config.cameras, self.manifest.config.classes
        self.backend, self.device = executor.backend.name, executor.backend.device
        self.precision = executor.backend.arithmetic(self.manifest.precision)
        self.uses_cuda_graph = executor.captured
        self._shared = SharedExecutor(executor)
        self._stream = self.stream()

    def run(self, frame: Frame) -> Result:
        """Runs the next frame of the engine's own stream."""
        return self._stream.run(frame)

    def run_all(self, frames: Iterable[Frame]) -> Iterator[Result]:
        return self._stream.run_all(frames)

    def reset(self) -> None:
        self._stream.reset()

    def stream(self) -> Stream:
        """Another sequence of frames through the same engines, with its own history and track ids."""
        return Stream(self._shared, self.axes, track=self._track)

    def sweep_buffer(self) -> SweepBuffer:
        """One that accumulates scans as this model's training did."""
        if (cloud := self.manifest.config.cloud) is None:
            raise BevpercError("This model reads no points, so it needs no sweep buffer.")
        return SweepBuffer(**cloud.model_dump(), origin=self._model_axes[:2, 3].tolist())

    def assembler(self, lidars: Sequence[str] | None = None, **options: Any) -> Assembler:
        """One that makes this model's frames, in vehicle axes. By default it expects one LiDAR if the model does."""
        config = self.manifest.config
        lidars = ([LIDAR] if config.cloud else []) if lidars is None else lidars
        return Assembler(Needs.of(config), lidars, **options)

    def time_stages(self) -> dict[str, float]:
        """Each stage's seconds on the last frame, run again without the CUDA graph. No history changes."""
        with self._shared.borrow() as executor:
            return executor.time_steps()

    def close(self) -> None:
        """Waits for the frame in flight, then lets go of the engines and their memory."""
        self._shared.close()

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _load_first_that_works(bundle: Bundle, backends: Iterator[Backend]) -> Executor:
    model, backend, precision = create_model(bundle.manifest.config), next(backends), bundle.manifest.precision
    while True:
        arithmetic = backend.arithmetic(precision)
        note = "" if arithmetic == precision else f", since it has no {precision} there"
        logger.info("Using %s on %s, in %s%s", backend.name, backend.device, arithmetic, note)
        try:
            return approved_executor(model, bundle, backend, load_steps(model, bundle, backend))
        except BackendError as error:
            if (following := next(backends, None)) is None:
                raise
            logger.warning("Going on to %s, because %s failed. %s", following, backend, error)
            backend = following
