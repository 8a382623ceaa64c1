"""One engine, which turns scene after scene into a folder of results."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bevperc.config import BevFusionConfig, Config
from bevperc.datasets.image_files import NvJpeg
from bevperc.datasets.scene import Sample, Scene
from bevperc.errors import BundleError, DatasetError, FrameError, OutputError
from bevperc.files import replacing_folder
from bevperc.frame import Frame
from bevperc.jobs.results import writing_scene
from bevperc.result import Result
from bevperc.runtime.engine import Engine
from bevperc.runtime.pipeline import one_behind
from bevperc.sensors.checker import FrameChecker
from bevperc.viewing import writing_pictures, writing_recording
from bevperc.viewing.content import THRESHOLD, AddFrame
from bevperc.viewing.picture import EXTENT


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
    nvjpeg: bool = False


class Task(NamedTuple):
    scene: Scene
    folder: Path
    fingerprint: str


class Outcome(NamedTuple):
    scene: str
    warnings: list[str]
    error: str | None = None


def _noted(frames: Iterator[Frame], notes: deque[Frame]) -> Iterator[Frame]:
    """Unlike `itertools.tee`, it lets go of each frame that is taken from `notes`."""
    for frame in frames:
        notes.append(frame)
        yield frame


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
                viewers = [stack.enter_context(viewer) for viewer in self._viewers(folder, engine.manifest.config)]
                checker = FrameChecker(engine.manifest.config)

                def keep(index: int, sample: Sample, frame: Frame, result: Result) -> None:
                    if result.boxes is not None:
                        result = replace(result, boxes=result.boxes[result.boxes.scores >= self._job.min_score])
                    write(f"{index:06}", sample, result)
                    for show in viewers:
                        show(sample.id, checker.check(frame), result)  # Checking rectifies the images.
                    advance()

                meanwhile = stack.enter_context(one_behind())
                nvjpeg = NvJpeg(engine.device) if self._job.nvjpeg else None
                waiting: deque[Frame] = deque()
                results = stream.run_all(_noted(stack.enter_context(closing(scene.frames(nvjpeg))), waiting))
                for index, sample in enumerate(scene.samples):
                    result = next(results)
                    warnings += [f"{scene.name}, frame {sample.id}: {warning}" for warning in result.warnings]
                    meanwhile(partial(keep, index, sample, waiting.popleft(), result))
        except DatasetError as error:
            return Outcome(scene.name, warnings, str(error))
        except (FrameError, OutputError) as error:
            return Outcome(scene.name, warnings, f"Frame {sample.id}: {error}")
        return Outcome(scene.name, warnings)

    def _viewers(self, folder: Path, config: Config) -> Iterator[AbstractContextManager[AddFrame]]:
        threshold = self._job.min_score or THRESHOLD
        if self._job.render:
            spans = (config.range.x, config.range.y) if isinstance(config, BevFusionConfig) else ((EXTENT,),)
            extent = max(abs(end) for span in spans for end in span)
            yield writing_pictures(folder / "pictures", config.classes, extent=extent, threshold=threshold)
        if self._job.rerun:
            yield writing_recording(folder / "scene.rrd", config.classes, threshold=threshold)

    def _load(self) -> Engine:
        job = self._job
        if self._engine is None:
            self._engine = Engine(job.bundle, job.backend, device=job.device, plugins=job.plugins)
        if self._engine.manifest.seal != job.seal:
            raise BundleError(f"{job.bundle} is not the bundle that the run began with. Run it again.")
        return self._engine
