from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from bevperc.cli import options
from bevperc.cli.tables import print_warnings
from bevperc.errors import ConfigError, DatasetError
from bevperc.terminal import show


def run(
    bundle: options.BundlePath,
    source: options.SourceOptions,
    where: options.BackendOptions,
    out: Annotated[Path, Option(help="The folder for the results. A run that was cut short resumes there.")],
    overwrite: Annotated[bool, Option("--overwrite", help="Delete the results that this run replaces.")] = False,
    min_score: Annotated[float, Option(min=0, max=1, help="Leave out boxes with a lower score.")] = 0.0,
    render: Annotated[bool, Option("--render", help="Also draw each frame, and an animation of each scene.")] = False,
    rerun: Annotated[bool, Option("--rerun", help="Also write each scene as a Rerun recording.")] = False,
    mcap: Annotated[bool, Option("--mcap", help="Also write each scene's results as ROS messages.")] = False,
    track: Annotated[bool, Option("--track", help="Give track ids, even if the model has none.")] = False,
    nvjpeg: Annotated[bool, Option("--nvjpeg", help="Decode JPEGs on the GPU, to slightly other pixels.")] = False,
    workers: Annotated[int | None, Option(min=1, max=1024, help="Spread the scenes over N workers.")] = None,
    address: Annotated[str | None, Option(help="Of a Ray cluster, to run the workers there.")] = None,
) -> None:
    """Run a bundle over nuScenes, your own recordings or ROS bags, and write its results."""
    from bevperc.jobs.batch import run_job
    from bevperc.jobs.cluster import run_on_ray
    from bevperc.jobs.pool import run_in_processes
    from bevperc.jobs.worker import Job
    from bevperc.results.folder import RunFolder
    from bevperc.sensors.axes import model_to_vehicle
    from bevperc.sensors.compressed import NvJpeg

    if address and not workers:
        raise ConfigError("--address needs --workers N.")
    if address and ":" in where.device:
        raise ConfigError(
            "Ray gives each worker its GPU. Use --device cuda, and CUDA_VISIBLE_DEVICES to choose among them."
        )
    opened = options.open_bundle(bundle)
    opened.check_files()
    if source.bag:
        model_to_vehicle(opened.manifest.config.reference)  # It says what to set, if that is not known.
    selection, device = source.open(), where.device
    if not address:  # A cluster's machines may have other hardware than this one, and choose for themselves.
        place = where.select().device
        device = place.type if device == "auto" else device
        if nvjpeg:
            NvJpeg(place)  # If it cannot work, say so before the results folder is touched.
    outputs = {"render": render, "rerun": rerun, "mcap": mcap, "track": track, "nvjpeg": nvjpeg}
    job = Job(bundle.resolve(), opened.checksum, where.backend, device, where.plugins, min_score, **outputs)
    pool = None
    if workers:
        pool = partial(run_on_ray, workers, address) if address else partial(run_in_processes, workers)
    report = run_job(job, opened.manifest, selection, RunFolder(out, overwrite=overwrite), pool)
    print_warnings(report.run.warnings or {})
    kept = f", {report.resumed} of them finished before" if report.resumed else ""
    show(f"{out} has {report.frames} frames of {len(report.run.scenes)} scenes{kept}.")
    if report.run.failed:
        raise DatasetError(f"These scenes failed, for the reasons above: {', '.join(report.run.failed)}.")
