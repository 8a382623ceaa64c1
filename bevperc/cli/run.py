from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from bevperc.cli import options
from bevperc.errors import ConfigError, DatasetError


def run(
    bundle: options.BundlePath,
    out: Annotated[Path, Option(help="The folder for the results. A run that was cut short resumes there.")],
    min_score: Annotated[float, Option(min=0, max=1, help="Leave out boxes with a lower score.")] = 0.0,
    render: Annotated[bool, Option("--render", help="Also draw each frame, and an animation of each scene.")] = False,
    rerun: Annotated[bool, Option("--rerun", help="Also write each scene as a Rerun recording.")] = False,
    nvjpeg: Annotated[bool, Option("--nvjpeg", help="Decode JPEGs on the GPU, to slightly other pixels.")] = False,
    workers: Annotated[int | None, Option(min=1, max=1024, help="Spread the scenes over N workers.")] = None,
    address: Annotated[str | None, Option(help="Of a Ray cluster, to run the workers there.")] = None,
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
    from bevperc.datasets.image_files import NvJpeg
    from bevperc.datasets.source import Source
    from bevperc.jobs.batch import run_job
    from bevperc.jobs.cluster import run_on_ray
    from bevperc.jobs.pool import run_in_processes
    from bevperc.jobs.worker import Job

    if address and not workers:
        raise ConfigError("--address needs --workers N.")
    if address and ":" in device:
        raise ConfigError(
            "Ray gives each worker its GPU. Use --device cuda, and CUDA_VISIBLE_DEVICES to choose among them."
        )
    opened = options.open_bundle(bundle)
    opened.check_files()
    source = Source(
        nuscenes=nuscenes, recording=recording, version=version, split=split, scene=scene, limit=limit, stride=stride
    )
    if not address:  # A cluster's machines may have other hardware than this one, and choose for themselves.
        chosen = select_backend(backend, device, plugins=plugins)
        if nvjpeg:
            NvJpeg(chosen.device)  # If it cannot work, say so before the results folder is touched.
        backend, device = chosen.name, chosen.device.type if device == "auto" else device
    job = Job(bundle.resolve(), opened.manifest.seal, backend, device, plugins, min_score, render, rerun, nvjpeg)
    pool = None
    if workers:
        pool = partial(run_on_ray, workers, address) if address else partial(run_in_processes, workers)
    report = run_job(job, opened.manifest.config, source, out, pool)
    kept = f", {report.resumed} of them finished before" if report.resumed else ""
    print(f"{out} has {sum(report.frames.values())} frames of {len(report.frames)} scenes{kept}.")
    if report.failed:
        raise DatasetError(f"These scenes failed, for the reasons above: {', '.join(report.failed)}.")
