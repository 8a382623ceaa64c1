"""The arguments that several commands take, and what they open."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from typer import Argument, Option

from bevperc.errors import ConfigError

if TYPE_CHECKING:
    from bevperc.bundle import Bundle
    from bevperc.config import Config
    from bevperc.datasets.nuscenes import NuScenes, Sample
    from bevperc.frame import Frame

logger = logging.getLogger(__name__)

BundlePath = Annotated[Path, Argument(help="The folder that `bevperc export` wrote.", show_default=False)]
BackendName = Annotated[str, Option(help="auto, tensorrt, tensorrt-rtx, onnxruntime or torch.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Plugins = Annotated[bool, Option(help="With tensorrt: run custom operators inside its engines, or between them.")]

_SOURCE = "Source"
Root = Annotated[Path | None, Option("--nuscenes", help="A nuScenes dataroot.", rich_help_panel=_SOURCE)]
Version = Annotated[str | None, Option(help="By default, the version that is there.", rich_help_panel=_SOURCE)]
Split = Annotated[str | None, Option(help="By default, the validation split.", rich_help_panel=_SOURCE)]
Scene = Annotated[str | None, Option(help="Only this scene, such as scene-0103.", rich_help_panel=_SOURCE)]
Limit = Annotated[int | None, Option(min=1, help="Only the first N samples.", rich_help_panel=_SOURCE)]


class Source(NamedTuple):
    root: Path | None
    version: str | None
    split: str | None
    scene: str | None
    limit: int | None

    def open(self) -> "tuple[NuScenes, list[Sample]]":
        from bevperc.datasets import NuScenes

        if self.root is None:
            raise ConfigError("Say where the data is, with --nuscenes ROOT.")
        dataset = NuScenes(self.root, self.version)
        return dataset, dataset.samples(self.split, scene=self.scene)[: self.limit]

    def first_frames(self, config: "Config", default_count: int) -> "Iterator[Frame]":
        """`--limit` frames or `default_count`: from the dataset if one is named, else generated."""
        from bevperc.generated import generated_frames

        count = self.limit or default_count
        if not (self.root or self.version or self.split or self.scene):
            return generated_frames(config, count)
        dataset, samples = self.open()
        return dataset.load(samples[:count], config.cameras, points=bool(config.point_range))


def open_bundle(folder: Path) -> "Bundle":
    from bevperc.bundle import Bundle

    bundle = Bundle(folder)
    if bundle.manifest.random_weights:
        logger.warning("This bundle's weights are random and untrained. Its results mean nothing.")
    return bundle
