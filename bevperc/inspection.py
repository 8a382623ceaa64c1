"""What bevperc understands of a config, a checkpoint or a bundle, in words."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import yaml

from bevperc.config import ModelConfig
from bevperc.config.fields import flattened
from bevperc.config.images import describe_views
from bevperc.models.loading import Loaded

if TYPE_CHECKING:
    from bevperc.bundle import Manifest

WIDTH = 118


def describe_config(config: ModelConfig) -> Iterator[str]:
    """Its settings, in the form of a config file, and what follows from them."""
    settings = config.model_dump(mode="json", exclude_none=True)
    yield "Understood:"
    yield textwrap.indent(
        yaml.safe_dump(settings, sort_keys=False, default_flow_style=None, width=WIDTH, allow_unicode=True), "  "
    ).rstrip()
    consequences = list(describe_views(config.views, config.images.input_size)) if config.images else []
    yield from _listed("So", [*consequences, *config.consequences()])


def describe_reading(loaded: Loaded) -> Iterator[str]:
    reading = loaded.reading
    yield from describe_config(loaded.config)
    stated = flattened({key: value for change in loaded.changes for key, value in change.items() if key != "training"})
    same = [f"{theirs} computes what {stock} does." for theirs, stock in reading.rules.same_as.items()]
    yield from _listed("Taken from you", [", ".join(stated), *same] if stated else same)
    yield from _listed("Assumed", reading.assumed)
    unread = [f"{blocker.reason} Your settings stand in." for blocker in reading.replaced]
    yield from _listed("Ignored", [*unread, *dict.fromkeys(reading.ignored)])


def describe_bundle(manifest: "Manifest") -> Iterator[str]:
    weights = ", with random weights" if manifest.random_weights else ""
    yield f"A bundle of format {manifest.format_version}, in {manifest.precision}{weights}."
    yield from describe_config(manifest.config)
    for stage in manifest.stages:
        title = stage.file + (f", with {stage.int8_layers} int8 layers" if stage.int8_layers else "")
        yield from _listed(title, [f"reads {_tensors(stage.inputs)}", f"gives {_tensors(stage.outputs)}"])


def _tensors(specs: Mapping[str, object]) -> str:
    return ", ".join(f"{name} {spec}" for name, spec in specs.items())


def _listed(title: str, items: list[str]) -> Iterator[str]:
    if items:
        yield f"{title}:"
        yield from (textwrap.fill(item, WIDTH, initial_indent="  - ", subsequent_indent="    ") for item in items)
