"""One engine, which turns scene after scene into a folder of results."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bevperc.config import ModelConfig
from bevperc.engine import Engine
from bevperc.errors import BundleError, DatasetError, FrameError, OutputError
from bevperc.files import replacing_folder
from bevperc.frame import Frame
from bevperc.result import Result
from bevperc.results.scene import Summary, writing_scene
from bevperc.runtime.pipeline import one_behind
from bevperc.sensors.compressed import NvJpeg
from bevperc.sensors.pixels import as_pinhole
from bevperc.sources.base import Scene
from bevperc.viewing import writing_pictures, writing_recording
from bevperc.viewing.content import THRESHOLD, AddFrame

MODEL_FRAME = "bevperc_model"  # What an MCAP calls the model's own axes.


class Job(NamedTuple):
    """What is the same for every scene."""

    bundle: Path
    checksum: str
    backend: str
    device: str
    plugins: bool = True
    min_score: float = 0.0
    render: bool = False
    rerun: bool = False
    nvjpeg: bool = False
    mcap: bool = False
    track: bool = False


class Task(NamedTuple):
    scene: Scene
    folder: Path
    fingerprint: str


class Outcome(NamedTuple):
    scene: str
    error: str | None = None


class Worker:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._engine: Engine | None = None  # The first task loads it, since a resumed run may have none.

    def run(self, task: Task, advance: Callable[[], None] = lambda: None) -> Outcome:
        """The task's folder appears whole or not at all. A fault in the scene's own data is the outcome's error."""
        engine, scene = self._load(), task.scene
        waiting: deque[Frame] = deque()  # The frames that have been read, and have no result yet.

        def noted(frames: Iterator[Frame]) -> Iterator[Frame]:
            for frame in frames:
                waiting.append(frame)
                yield frame

        try:
            with ExitStack() as stack:
                keep = self._open_outputs(stack, engine, task)
                meanwhile = stack.enter_context(one_behind())
                frames = stack.enter_context(closing(scene.frames(NvJpeg(engine.device) if self._job.nvjpeg else None)))
                # A fresh stream, so that even its ids owe nothing to other scenes.
                for result in engine.stream().run_all(noted(frames)):
                    meanwhile(partial(keep, waiting.popleft(), result))
                    advance()
        except DatasetError as error:
            return Outcome(scene.name, str(error))
        except (FrameError, OutputError) as error:
            return Outcome(scene.name, f"Frame {waiting[0].id}: {error}" if waiting else str(error))
        return Outcome(scene.name)

    def _open_outputs(self, stack: ExitStack, engine: Engine, task: Task) -> Callable[[Frame, Result], None]:
        """Returns a function that writes and draws one frame's result."""
        config, folder = engine.manifest.config, stack.enter_context(replacing_folder(task.folder))
        summary = Summary(
            scene=task.scene.name,
            classes=engine.classes,
            fingerprint=task.fingerprint,
            backend=engine.backend,
            arithmetic=engine.precision,
            axes=task.scene.axes,
            reference=config.reference,
        )
        write = stack.enter_context(writing_scene(folder, summary))
        viewers = [stack.enter_context(viewer) for viewer in self._viewers(folder, config, task.scene)]

        def keep(frame: Frame, result: Result) -> None:
            if result.boxes is not None:
                result = replace(result, boxes=result.boxes[result.boxes.scores >= self._job.min_score])
            write(frame, result)
            shown = as_pinhole(frame) if self._job.render or self._job.rerun else frame
            for show in viewers:
                show(str(frame.id), shown, result)

        return keep

    def _viewers(self, folder: Path, config: ModelConfig, scene: Scene) -> Iterator[AbstractContextManager[AddFrame]]:
        threshold = self._job.min_score or THRESHOLD
        if self._job.render:
            yield writing_pictures(folder / "pictures", config.classes, extent=config.extent, threshold=threshold)
        if self._job.rerun:
            yield writing_recording(folder / "scene.rrd", config.classes, threshold=threshold)
        if self._job.mcap:
            from bevperc.ros.writing import writing_results  # Other runs start sooner without ROS's types.

            frame_id = scene.frame_id if scene.axes == "vehicle" else MODEL_FRAME
            yield writing_results(folder / "results.mcap", config, frame_id, threshold)

    def _load(self) -> Engine:
        job = self._job
        if self._engine is None:
            self._engine = Engine(job.bundle, job.backend, device=job.device, plugins=job.plugins, track=job.track)
        if self._engine.checksum != job.checksum:
            raise BundleError(f"{job.bundle} is not the bundle that the run began with. Run it again.")
        return self._engine
