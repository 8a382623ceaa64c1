from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from bevperc.cli import options
from bevperc.terminal import show

CALIBRATION_FRAMES = 32


def export(
    model: options.ModelOptions,
    source: options.SourceOptions,
    out: Annotated[Path | None, Option(help="By default, engines/<the config's name>.")] = None,
    precision: Annotated[str, Option(help="fp32, fp16, or int8, which calibrates on a source.")] = "fp32",
    pass_mark: Annotated[float, Option(min=0, max=1, help="For int8: the share of results to agree with fp32.")] = 0.95,
    random_weights: Annotated[bool, Option("--random-weights", help="Use no checkpoint; for timing.")] = False,
) -> None:
    """Turn a checkpoint into a bundle of ONNX stages."""
    rig = model.rig

    from bevperc.export import export as export_bundle

    folder = out or Path("engines") / Path((model.config or model.checkpoint or "").partition("?")[0]).stem
    export_bundle(
        model.config,
        folder,
        checkpoint=model.checkpoint,
        precision=precision,
        calibration=partial(source.open().spread, source.limit or CALIBRATION_FRAMES) if source.given else None,
        pass_mark=pass_mark,
        random_weights=random_weights,
        replace_another=out is not None,
        **rig,
    )
    show(f"Wrote {folder}: {', '.join(stage.file for stage in options.open_bundle(folder).manifest.stages)}")
