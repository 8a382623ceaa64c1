from pathlib import Path
from typing import Annotated

from typer import Option

from bevperc.cli.options import open_bundle
from bevperc.errors import ConfigError


def export(
    config: Annotated[str, Option(help="A preset, such as sparse4d-v3-r50, or a YAML file.")],
    checkpoint: Annotated[str | None, Option(help="A file or URL. By default, the one the config names.")] = None,
    out: Annotated[Path | None, Option(help="By default, engines/<the config's name>.")] = None,
    cameras: Annotated[str | None, Option(help="Your rig's camera names, with commas between them.")] = None,
    precision: Annotated[str, Option(help="Only fp32 is supported.")] = "fp32",
    random_weights: Annotated[bool, Option("--random-weights", help="Use no checkpoint; for timing.")] = False,
) -> None:
    """Turn a checkpoint into a bundle of ONNX stages."""
    from bevperc.config import load_config

    if precision != "fp32":
        raise ConfigError(f"--precision {precision} is not supported. Use fp32.")
    overrides = {} if cameras is None else {"cameras": [name.strip() for name in cameras.split(",")]}
    loaded = load_config(config, **overrides)

    from bevperc.export import export as export_bundle

    out = out or Path("engines") / Path(config).stem
    bundle = open_bundle(export_bundle(loaded, out, checkpoint=checkpoint, random_weights=random_weights))
    print(f"Wrote {out}: {', '.join(stage.file for stage in bundle.manifest.stages)}")
