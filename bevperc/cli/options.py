"""The arguments that several commands take, and what they open."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from bevperc.bundle import Bundle
    from bevperc.config import Config
    from bevperc.frame import Frame

logger = logging.getLogger(__name__)

BundlePath = Annotated[Path, Argument(help="The folder that `bevperc export` wrote.", show_default=False)]
BackendName = Annotated[str, Option(help="auto, tensorrt, tensorrt-rtx, onnxruntime or torch.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Plugins = Annotated[bool, Option(help="With tensorrt: run custom operators inside its engines, or between them.")]
JsonFile = Annotated[Path | None, Option("--json", dir_okay=False, help="Write every figure here.")]

_SOURCE = "Source"
Root = Annotated[Path | None, Option("--nuscenes", help="A nuScenes dataroot.", rich_help_panel=_SOURCE)]
Recording = Annotated[Path | None, Option(help="A log of your own, or a folder of them.", rich_help_panel=_SOURCE)]
Version = Annotated[str | None, Option(help="By default, the version that is there.", rich_help_panel=_SOURCE)]
Split = Annotated[str | None, Option(help="By default, the validation split.", rich_help_panel=_SOURCE)]
Scene = Annotated[str | None, Option(help="Only the scene or log of this name.", rich_help_panel=_SOURCE)]
Limit = Annotated[int | None, Option(min=1, help="Only the first N frames.", rich_help_panel=_SOURCE)]
Stride = Annotated[int, Option(min=1, help="Only every Nth frame of each scene.", rich_help_panel=_SOURCE)]


def first_frames(config: "Config", count: int, limit: int | None, **source: Any) -> "Iterator[Frame]":
    """`limit` frames, or else `count`: from the source if one is named, else generated."""
    from bevperc.datasets.source import Source
    from bevperc.generated import generated_frames

    if not any(source.values()):
        return generated_frames(config, limit or count)
    return Source(**source, limit=limit or count).frames(config.cameras, config.cloud)


def open_bundle(folder: Path) -> "Bundle":
    from bevperc.bundle import Bundle

    bundle = Bundle(folder)
    if bundle.manifest.random_weights:
        logger.warning("This bundle's weights are random and untrained. Its results mean nothing.")
    return bundle
