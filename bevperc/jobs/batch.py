"""A whole run: which scenes are still to do, who does them, and the files that span them all."""

import logging
import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rich.progress import MofNCompleteColumn

from bevperc import __version__
from bevperc.backends import select_backend
from bevperc.bundle import Manifest
from bevperc.config import ModelConfig
from bevperc.errors import BackendError, DatasetError
from bevperc.files import replacing_folder, sha256
from bevperc.jobs.worker import Job, Outcome, Task, Worker
from bevperc.results.folder import Run, RunFolder
from bevperc.results.scene import Summary, is_finished, read_results, read_summary
from bevperc.results.submission import write_submissions
from bevperc.sensors.needs import Needs
from bevperc.sources.nuscenes import NuScenes, NuScenesSplit
from bevperc.sources.records import to_boxes
from bevperc.sources.selection import Selection
from bevperc.terminal import printable, progress_bar

logger = logging.getLogger(__name__)

Pool = Callable[[Job, Iterator[Task]], Iterator[Outcome]]


class Report(NamedTuple):
    run: Run
    frames: int
    resumed: int  # Scenes that an earlier run had finished.


def run_job(job: Job, manifest: Manifest, selection: Selection, folder: RunFolder, pool: Pool | None = None) -> Report:
    """Runs every scene that `folder` does not hold yet, here or in `pool`. One that fails does not stop the rest."""
    settings, config = _settings(job, manifest, selection), manifest.config
    order: list[str] = []
    summaries: dict[str, Summary] = {}
    failed: dict[str, str] = {}
    resumed = 0
    with folder.claimed(settings), progress_bar(MofNCompleteColumn()) as progress:
        scenes_bar = progress.add_task("Scenes", total=len(selection.source.names()))
        frames_bar = progress.add_task("Frames", visible=False)

        def fail(name: str, error: object) -> None:
            logger.warning("%s failed. %s", name, error)
            failed[name] = printable(error)
            with suppress(DatasetError):  # Its name may be what is wrong with it.
                if folder.scene(name).exists():
                    folder.set_aside(folder.scene(name))
            progress.advance(scenes_bar)

        def succeed(name: str) -> None:
            summaries[name] = summary = read_summary(folder.scene(name))
            for each in summary.warnings:
                logger.warning("%s, frame %s: %s (%s: %d)", name, each.first_frame, each.first, each.kind, each.count)
            progress.advance(scenes_bar)

        def tasks() -> Iterator[Task]:
            nonlocal resumed
            for scene in selection.scenes(Needs.of(config), damaged=fail):
                order.append(scene.name)
                try:
                    task = Task(scene, folder.scene(scene.name), sha256(repr(settings) + scene.fingerprint()))
                except DatasetError as error:
                    fail(scene.name, error)
                    continue
                if is_finished(task.folder, task.fingerprint):
                    resumed += 1
                    succeed(scene.name)
                else:
                    folder.set_aside(task.folder)
                    progress.reset(frames_bar, total=len(scene), visible=pool is None)
                    yield task

        worker = Worker(job)
        here = (worker.run(task, lambda: progress.advance(frames_bar)) for task in tasks())
        for name, error in pool(job, tasks()) if pool else here:
            if error is None:
                succeed(name)
            else:
                fail(name, error)
        progress.update(scenes_bar, total=len(summaries) + len(failed))  # --limit can end it early.
        run = _finished_run(settings, {name: summaries[name] for name in order if name in summaries}, failed)
        if folder.previous is None or folder.previous.scenes != run.scenes:
            folder.set_aside()
        if isinstance(selection.source, NuScenesSplit) and run.scenes:
            _assemble(folder, run.scenes, config, selection.source.dataset, tracked=config.tracks or job.track)
        folder.write(run)
    return Report(run, sum(summary.frames or 0 for summary in summaries.values()), resumed)


def _settings(job: Job, manifest: Manifest, selection: Selection) -> dict[str, Any]:
    """All that decides the results, but for the scenes' own data."""
    settings = job._asdict() | {"bundle": job.checksum, "device": job.device.partition(":")[0]}
    del settings["checksum"]
    with suppress(BackendError):  # A cluster's machines may have what this one lacks.
        chosen = select_backend(job.backend, job.device, plugins=job.plugins)
        settings |= {"backend": chosen.name, "device": chosen.device.type}
    return settings | {
        "precision": manifest.precision,
        "random_weights": manifest.random_weights,
        "source": printable(selection.source.root),
        "stride": selection.stride,
        "bevperc": __version__,
    }


def _finished_run(settings: dict[str, Any], summaries: dict[str, Summary], failed: dict[str, str]) -> Run:
    warnings = {name: Counter[str]() for name, summary in summaries.items() if summary.warnings}
    for name, counts in warnings.items():
        for each in summaries[name].warnings:
            counts[each.kind] += each.count
    return Run(
        settings=settings,
        finished=True,
        scenes=tuple(summaries),
        failed=dict(sorted(failed.items())),
        arithmetic=" and ".join(sorted({str(summary.arithmetic) for summary in summaries.values()})) or None,
        warnings={name: dict(counts) for name, counts in warnings.items()},
    )


def _assemble(
    folder: RunFolder, scenes: Sequence[str], config: ModelConfig, dataset: NuScenes, *, tracked: bool
) -> None:
    """Writes nuScenes' own forms of the results. Any that are still there were made from these very scenes."""
    if config.classes:
        lines = (line for name in scenes for line in read_results(folder.scene(name)))
        found = ((dataset.keyframe(line.id), to_boxes(line.boxes or [], config.classes)) for line in lines)
        write_submissions(folder.path, config, found, tracked=tracked)
    if config.map_grid and not (folder.path / "maps").exists():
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
