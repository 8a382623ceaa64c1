"""One engine, which turns scene after scene into a folder of results."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from bevperc.datasets.scene import Scene
from bevperc.errors import BundleError, DatasetError, FrameError, OutputError
from bevperc.files import replacing_folder
from bevperc.jobs.results import writing_scene
from bevperc.runtime.engine import Engine


class Job(NamedTuple):
    """What is the same for every scene."""

    bundle: Path
    seal: str
    backend: str
    device: str
    plugins: bool = True
    min_score: float = 0.0
    render: bool = False
    rerun: bool = False


class Task(NamedTuple):
    scene: Scene
    folder: Path
    fingerprint: str


class Outcome(NamedTuple):
    scene: str
    warnings: list[str]
    error: str | None = None


class Worker:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._engine: Engine | None = None  # Loaded by the first task, since a resumed run may have none.

    def run(self, task: Task, advance: Callable[[], None] = lambda: None) -> Outcome:
        """The task's folder appears whole or not at all. A fault in the scene's own data is the outcome's error."""
        engine, scene = self._load(), task.scene
        warnings: list[str] = []
        stream = engine.stream()  # So that even its ids owe nothing to other scenes.
        try:
            with ExitStack() as stack:
                folder = stack.enter_context(replacing_folder(task.folder))
                write = stack.enter_context(writing_scene(folder, scene.name, engine.classes, task.fingerprint))
                frames = stack.enter_context(closing(scene.frames()))
                for index, (sample, frame) in enumerate(zip(scene.samples, frames, strict=True)):
                    result = stream.run(frame)
                    if result.boxes is not None:
                        result = replace(result, boxes=result.boxes[result.boxes.scores >= self._job.min_score])
                    warnings += [f"{scene.name}, frame {sample.id}: {warning}" for warning in result.warnings]
                    write(f"{index:06}", sample, result)
                    advance()
        except DatasetError as error:
            return Outcome(scene.name, warnings, str(error))
        except (FrameError, OutputError) as error:
            return Outcome(scene.name, warnings, f"Frame {sample.id}: {error}")
        return Outcome(scene.name, warnings)

    def _load(self) -> Engine:
        job = self._job
        if self._engine is None:
            self._engine = Engine(job.bundle, job.backend, device=job.device, plugins=job.plugins)
        if self._engine.manifest.seal != job.seal:
            raise BundleError(f"{job.bundle} is not the bundle that the run began with. Run it again.")
        return self._engine
