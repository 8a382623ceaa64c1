import re
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from bevperc.cli import options
from bevperc.errors import ConfigError

CALIBRATION_FRAMES = 32


def export(
    config: Annotated[
        str | None,
        Option(help="A preset, a YAML file of ours, or a training run's config. By default, the checkpoint's own."),
    ] = None,
    checkpoint: Annotated[str | None, Option(help="A file or URL. By default, the one the config names.")] = None,
    out: Annotated[Path | None, Option(help="By default, engines/<the config's name>.")] = None,
    cameras: Annotated[str | None, Option(help="Your rig's camera names, with commas between them.")] = None,
    image_size: Annotated[str | None, Option(metavar="WIDTHxHEIGHT", help="Of your cameras' images.")] = None,
    precision: Annotated[str, Option(help="fp32, fp16, or int8, which calibrates on a source.")] = "fp32",
    random_weights: Annotated[bool, Option("--random-weights", help="Use no checkpoint; for timing.")] = False,
    nuscenes: options.Root = None,
    recording: options.Recording = None,
    version: options.Version = None,
    split: options.Split = None,
    scene: options.Scene = None,
    limit: options.Limit = None,
) -> None:
    """Turn a checkpoint into a bundle of ONNX stages."""
    size = re.fullmatch(r"(\d+)[xX](\d+)", image_size or "")
    if image_size is not None and not size:
        raise ConfigError(f"--image-size is {image_size!r}; expected the width and height, as in 1920x1080.")

    from bevperc.datasets.source import Source
    from bevperc.export import export as export_bundle

    calibration = None
    if any((nuscenes, recording, version, split, scene, limit)):
        source = Source(nuscenes=nuscenes, recording=recording, version=version, split=split, scene=scene)
        calibration = partial(source.spread, limit or CALIBRATION_FRAMES)

    out = out or Path("engines") / Path((config or checkpoint or "").partition("?")[0]).stem
    export_bundle(
        config,
        out,
        checkpoint=checkpoint,
        cameras=None if cameras is None else [name.strip() for name in cameras.split(",")],
        source_size=(int(size[2]), int(size[1])) if size else None,
        precision=precision,
        calibration=calibration,
        random_weights=random_weights,
    )
    bundle = options.open_bundle(out)
    print(f"Wrote {out}: {', '.join(stage.file for stage in bundle.manifest.stages)}")
