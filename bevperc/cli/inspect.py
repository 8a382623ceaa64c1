from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument

from bevperc.cli import options
from bevperc.errors import ConfigError
from bevperc.terminal import show


def inspect(
    model: options.ModelOptions,
    bundle: Annotated[Path | None, Argument(help="The folder that `bevperc export` wrote.", show_default=False)] = None,
) -> None:
    """Say what was understood of a config, a checkpoint or a bundle, what was assumed, and what was ignored."""
    from bevperc.inspection import describe_bundle

    if bool(bundle) == (model != options.ModelOptions()) or not (bundle or model.config or model.checkpoint):
        raise ConfigError("Give either a bundle, or --config or --checkpoint.")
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
