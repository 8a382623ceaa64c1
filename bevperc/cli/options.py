"""The arguments that several commands take, each declared once, and what they open."""

import functools
import inspect
import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, is_dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from bevperc.errors import ConfigError

if TYPE_CHECKING:
    from bevperc.backends import Backend
    from bevperc.bundle import Bundle
    from bevperc.config import ModelConfig
    from bevperc.frame import Frame
    from bevperc.sources.base import Source
    from bevperc.sources.selection import Selection

logger = logging.getLogger(__name__)

BundlePath = Annotated[Path, Argument(help="The folder that `bevperc export` wrote.", show_default=False)]
JsonFile = Annotated[Path | None, Option("--json", dir_okay=False, help="Write every figure here.")]
RIG_HELP = "A file that says which topics are the sensors, where their names do not."
_source = functools.partial(Option, rich_help_panel="Source")


@dataclass(frozen=True)
class BackendOptions:
    backend: Annotated[str, Option(help="auto, tensorrt, tensorrt-rtx, onnxruntime or torch.")] = "auto"
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto"
    plugins: Annotated[bool, Option(help="With tensorrt: run custom operators inside its engines, or between.")] = True

    def select(self, *, only_to_build: bool = False) -> "Backend":
        from bevperc.backends import select_backend

        return select_backend(self.backend, self.device, plugins=self.plugins, only_to_build=only_to_build)


@dataclass(frozen=True)
class SourceOptions:
    nuscenes: Annotated[Path | None, _source(help="A nuScenes dataroot.")] = None
    recording: Annotated[Path | None, _source(help="A log of your own, or a folder of them.")] = None
    bag: Annotated[Path | None, _source(help="A ROS bag, or a folder of them.")] = None
    rig: Annotated[Path | None, _source(help=RIG_HELP)] = None
    version: Annotated[str | None, _source(help="nuScenes' version. By default, the one that is there.")] = None
    split: Annotated[str | None, _source(help="nuScenes' split. By default, the validation split.")] = None
    scene: Annotated[str | None, _source(help="Only the scene, log or bag of this name.")] = None
    limit: Annotated[int | None, _source(min=1, help="Only the first N frames.")] = None
    stride: Annotated[int, _source(min=1, help="Only every Nth frame of each scene.")] = 1

    @property
    def given(self) -> bool:
        return self != SourceOptions()

    @property
    def kind(self) -> str | None:
        named = [kind for kind in ("nuscenes", "recording", "bag") if getattr(self, kind)]
        return named[0] if len(named) == 1 else None

    def open(self) -> "Selection":
        from bevperc.sources.nuscenes import NuScenesSplit
        from bevperc.sources.recording import Recordings
        from bevperc.sources.selection import Selection

        def bags(root: Path) -> "Source":
            from bevperc.sources.bag import Bags  # Other sources start sooner without ROS's types.

            return Bags(root, self.rig, self.scene)

        kinds = {
            "nuscenes": lambda root: NuScenesSplit(root, self.version, self.split, self.scene),
            "recording": lambda root: Recordings(root, self.scene),
            "bag": bags,
        }
        if self.kind is None:
            raise ConfigError("Say where the data is, with one of --nuscenes ROOT, --recording DIR and --bag PATH.")
        if not self.nuscenes and (self.version or self.split):
            raise ConfigError("--version and --split are nuScenes'. Choose one of several logs with --scene.")
        if self.rig and not self.bag:
            raise ConfigError("--rig goes with --bag. A recording has its own rig.yaml.")
        return Selection(kinds[self.kind](getattr(self, self.kind)), self.limit, self.stride)

    def first_frames(self, config: "ModelConfig", count: int) -> "Iterator[Frame]":
        """`limit` frames, or else `count`: from the source if one is named, else generated."""
        from bevperc.models.generated import generated_frames

        if not replace(self, limit=None).given:
            return generated_frames(config, self.limit or count)
        return replace(self, limit=self.limit or count).open().frames(config)


@dataclass(frozen=True)
class ModelOptions:
    config: Annotated[
        str | None,
        Option(help="A preset, a YAML file of ours, or a training run's config. By default, the checkpoint's own."),
    ] = None
    checkpoint: Annotated[str | None, Option(help="A file or URL. By default, the one the config names.")] = None
    cameras: Annotated[str | None, Option(help="Your rig's camera names, with commas between them.")] = None
    image_size: Annotated[str | None, Option(metavar="WIDTHxHEIGHT", help="Of your cameras' images.")] = None

    @property
    def rig(self) -> dict[str, Any]:
        rig: dict[str, Any] = {}
        if self.cameras is not None:
            rig["cameras"] = [name.strip() for name in self.cameras.split(",")]
        if self.image_size is not None:
            if not (size := re.fullmatch(r"(\d+)[xX](\d+)", self.image_size)):
                raise ConfigError(
                    f"--image-size is {self.image_size!r}; expected the width and height, as in 1920x1080."
                )
            rig["source_size"] = int(size[2]), int(size[1])
        return rig


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it: each parameter that is one of the dataclasses above becomes its fields."""
    declared = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {each.name: each.annotation for each in declared if is_dataclass(each.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [field for each in declared for field in (fields[each.name].values() if each.name in groups else [each])]

    @functools.wraps(command)
    def grouping(**arguments: Any) -> None:
        grouped = {
            name: group(**{field: arguments.pop(field) for field in fields[name]}) for name, group in groups.items()
        }
        command(**arguments, **grouped)

    keywords = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in flat]
    grouping.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    grouping.__annotations__ = {each.name: each.annotation for each in flat}
    return grouping


def open_bundle(folder: Path) -> "Bundle":
    from bevperc.bundle import Bundle

    bundle = Bundle(folder)
    if bundle.manifest.random_weights:
        logger.warning("This bundle's weights are random and untrained. Its results mean nothing.")
    return bundle
