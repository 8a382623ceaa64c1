"""A whole run: which scenes are still to do, who does them, and the files that span them all."""

import logging
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rich.progress import MofNCompleteColumn

from bevperc import __version__
from bevperc.config import Config
from bevperc.datasets import NuScenes
from bevperc.datasets.plain import to_boxes
from bevperc.datasets.source import Source
from bevperc.datasets.submission import write_submissions
from bevperc.errors import DatasetError
from bevperc.files import replacing_folder, sha256
from bevperc.jobs.folder import Run, RunFolder
from bevperc.jobs.results import is_finished, read_results
from bevperc.jobs.worker import Job, Outcome, Task, Worker
from bevperc.progress import progress_bar

logger = logging.getLogger(__name__)

WARNINGS_SHOWN = 5  # For each scene. Its results hold them all.

Pool = Callable[[Job, Iterator[Task]], Iterator[Outcome]]


class Report(NamedTuple):
    frames: dict[str, int]  # Of each finished scene.
    resumed: int
    failed: dict[str, str]


def run_job(job: Job, config: Config, source: Source, out: Path, pool: Pool | None = None) -> Report:
    """Run every scene that `out` does not hold yet, here or in `pool`. One that fails does not stop the rest."""
    folder = RunFolder(out)
    settings = job._asdict() | {"source": str(source.root), "stride": source.stride}
    settings |= {
        "bundle": settings.pop("seal"),
        "device": job.device.partition(":")[0],
        "bevperc": __version__,
    }
    frames: dict[str, int] = {}
    failed: dict[str, str] = {}
    resumed, total = [], len(source)

    with folder.claimed(settings), progress_bar(MofNCompleteColumn()) as progress:
        scenes_bar, frames_bar = progress.add_task("Scenes", total=total), progress.add_task("Frames", visible=False)

        def fail(name: str, error: object) -> None:
            logger.warning("%s failed. %s", name, error)
            failed[name] = str(error)
            frames.pop(name, None)
            folder.set_aside(folder.scene(name))
            progress.advance(scenes_bar)

        def tasks() -> Iterator[Task]:
            for scene in source.scenes(config.cameras, config.cloud, damaged=fail):
                try:
                    task = Task(scene, folder.scene(scene.name), sha256(repr(settings) + scene.fingerprint()))
                except DatasetError as error:
                    fail(scene.name, error)
                    continue
                frames[scene.name] = len(scene.samples)
                if is_finished(task.folder, task.fingerprint):
                    resumed.append(scene.name)
                    progress.advance(scenes_bar)
                else:
                    folder.set_aside(task.folder)
                    progress.reset(frames_bar, total=len(scene.samples), visible=pool is None)
                    yield task

        worker = Worker(job)
        here = (worker.run(task, lambda: progress.advance(frames_bar)) for task in tasks())
        for outcome in pool(job, tasks()) if pool else here:
            _show_warnings(outcome)
            if outcome.error:
                fail(outcome.scene, outcome.error)
            else:
                progress.advance(scenes_bar)
        progress.update(scenes_bar, total=len(frames) + len(failed))  # --limit can end it early.
        if source.nuscenes and frames:
            _assemble(folder, list(frames), config, source.nuscenes)
        folder.write(Run(settings=settings, finished=True, scenes=tuple(frames), failed=dict(sorted(failed.items()))))
    return Report(frames, len(resumed), failed)


def _show_warnings(outcome: Outcome) -> None:
    for warning in outcome.warnings[:WARNINGS_SHOWN]:
        logger.warning("%s", warning)
    if (more := len(outcome.warnings) - WARNINGS_SHOWN) > 0:
        logger.warning("%s has %d more warnings, in its results.", outcome.scene, more)


def _assemble(folder: RunFolder, scenes: Sequence[str], config: Config, dataset: NuScenes) -> None:
    """nuScenes' own forms of the results."""
    if config.classes:
        lines = (line for name in scenes for line in read_results(folder.scene(name)))
        found = ((dataset.keyframe(line.id), to_boxes(line.boxes or [], config.classes)) for line in lines)
        write_submissions(folder.path, config, found)
    if config.map_grid:
        with replacing_folder(folder.path / "maps") as maps:
            for name in scenes:
                for line in read_results(folder.scene(name)):
                    if Path(line.id).name != line.id:
                        raise DatasetError(f"The sample token {line.id!r} cannot be a map's file name.")
                    _link(folder.scene(name) / str(line.map), maps / f"{line.id}.npz")


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # Not every file system has hard links.
        shutil.copyfile(source, target)
