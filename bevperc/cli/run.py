from pathlib import Path
from typing import Annotated

from typer import Option

from bevperc.cli import options
from bevperc.errors import DatasetError


def run(
    bundle: options.BundlePath,
    out: Annotated[Path, Option(help="The folder for the results. A run that was cut short resumes there.")],
    min_score: Annotated[float, Option(min=0, max=1, help="Leave out boxes with a lower score.")] = 0.0,
    nuscenes: options.Root = None,
    recording: options.Recording = None,
    version: options.Version = None,
    split: options.Split = None,
    scene: options.Scene = None,
    limit: options.Limit = None,
    stride: options.Stride = 1,
    backend: options.BackendName = "auto",
    device: options.Device = "auto",
    plugins: options.Plugins = True,
) -> None:
    """Run a bundle over nuScenes or your own recordings, and write its results."""
    from bevperc.backends import select_backend
    from bevperc.datasets.source import Source
    from bevperc.jobs.batch import run_job
    from bevperc.jobs.worker import Job

    opened = options.open_bundle(bundle)
    opened.check_files()
    source = Source(
        nuscenes=nuscenes, recording=recording, version=version, split=split, scene=scene, limit=limit, stride=stride
    )
    chosen = select_backend(backend, device, plugins=plugins)
    job = Job(bundle.resolve(), opened.manifest.seal, chosen.name, str(chosen.device), plugins, min_score)
    report = run_job(job, opened.manifest.config, source, out)
    kept = f", {report.resumed} of them finished before" if report.resumed else ""
    print(f"{out} has {sum(report.frames.values())} frames of {len(report.frames)} scenes{kept}.")
    if report.failed:
        raise DatasetError(f"{len(report.failed)} scenes failed, for the reasons above: {', '.join(report.failed)}.")
