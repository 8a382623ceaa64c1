import logging
from pathlib import Path
from typing import Annotated

from rich.progress import MofNCompleteColumn
from typer import Option

from bevperc.cli import options
from bevperc.progress import progress_bar

logger = logging.getLogger(__name__)


def run(
    bundle: options.BundlePath,
    out: Annotated[Path, Option(help="The folder for detection.json, tracking.json and maps/.")],
    nuscenes: options.Root = None,
    version: options.Version = None,
    split: options.Split = None,
    scene: options.Scene = None,
    limit: options.Limit = None,
    backend: options.BackendName = "auto",
    device: options.Device = "auto",
    plugins: options.Plugins = True,
) -> None:
    """Run a bundle over a dataset and write nuScenes submissions and maps."""
    from bevperc.datasets.submission import writing_results
    from bevperc.runtime.engine import Engine

    config = options.open_bundle(bundle).manifest.config
    dataset, samples = options.Source(nuscenes, version, split, scene, limit).open()
    with (
        writing_results(out, config) as write,
        Engine(bundle, backend, device=device, plugins=plugins) as engine,
        progress_bar(MofNCompleteColumn()) as progress,
    ):
        task = progress.add_task("Frames", total=len(samples))
        current_scene = None
        frames = dataset.load(samples, config.cameras, points=bool(config.point_range))
        for sample, frame in zip(samples, frames, strict=True):
            if sample.scene != current_scene:  # A new stream, so that even its ids owe nothing to other scenes.
                current_scene, stream = sample.scene, engine.stream()
            result = stream.run(frame)
            for warning in result.warnings:
                logger.warning("%s, sample %s: %s", sample.scene, sample.token, warning)
            write(sample, result)
            progress.advance(task)
    print(f"Wrote {len(samples)} samples to {out}")
