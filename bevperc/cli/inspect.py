from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bevperc.cli import options
from bevperc.errors import ConfigError
from bevperc.terminal import show


def inspect(
    model: options.ModelOptions,
    source: options.SourceOptions,
    bundle: Annotated[Path | None, Argument(help="The folder that `bevperc export` wrote.", show_default=False)] = None,
    out: Annotated[Path | None, Option(dir_okay=False, help="With a source: the picture, such as rig.png.")] = None,
    frame: Annotated[int, Option(min=0, help="With a source: which frame of its first scene to draw.")] = 0,
) -> None:
    """Say what was understood of a config, a checkpoint or a bundle. With a source, draw a frame to check the rig."""
    from bevperc.inspection import describe_bundle

    if bool(bundle) == (model != options.ModelOptions()) or not (bundle or model.config or model.checkpoint):
        raise ConfigError("Give either a bundle, or --config or --checkpoint.")
    if bool(out) != source.given or (out and not bundle):
        raise ConfigError("To draw the rig check, give a bundle, a source and --out PICTURE.")
    if bundle and out:
        from bevperc.jobs.rig_check import write_rig_check

        write_rig_check(options.open_bundle(bundle).manifest.config, source.open().source, frame, out)
        show(f"Wrote {out}.")
    else:
        show("\n".join(describe_bundle(options.open_bundle(bundle).manifest) if bundle else _describe_model(model)))


def _describe_model(given: options.ModelOptions) -> Iterator[str]:
    """It opens a checkpoint only if the command names one, so that a config is read at once."""
    from bevperc.inspection import describe_reading
    from bevperc.models.loading import load

    loaded = load(given.config, **given.rig) if given.config else None
    if given.checkpoint is None:
        assert loaded
        yield from describe_reading(loaded)
        return

    from bevperc.export.fitting import fit_checkpoint
    from bevperc.models.weights import load_stages

    loaded, model, tensors = fit_checkpoint(loaded, given.checkpoint, given.rig)
    load_stages(model, tensors)
    yield from describe_reading(replace(loaded, config=model.config))
    yield f"The checkpoint fits: {len(tensors)} tensors, of {sum(each.numel() for each in tensors.values()):,} values."
