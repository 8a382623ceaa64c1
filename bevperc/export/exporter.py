"""Writes a bundle: one ONNX file per stage, the weights, and the manifest."""

import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, cast, get_args

import onnx
import safetensors.torch
import torch

from bevperc.bundle import WEIGHTS, Manifest, StageEntry, checksums, write_manifest, writing_bundle
from bevperc.config import BevFusionConfig, Config, load_config, load_stored_config
from bevperc.errors import ConfigError
from bevperc.export.checkpoint import Checkpoint, read_checkpoint
from bevperc.export.int8 import quantize_bundle
from bevperc.export.onnx_graph import to_onnx
from bevperc.export.own_head import import_head
from bevperc.export.stored_config import check_against_stored
from bevperc.frame import Frame
from bevperc.models import create_model, weights
from bevperc.models.base import Model, Stage
from bevperc.models.bevfusion.fuser_heads import OWN_PREFIX, FuserHeads
from bevperc.tensors import Precision, TensorSpec

logger = logging.getLogger(__name__)

OWN_HEAD = "own_head"


def export(
    config: Config | str | Path | None,
    out: str | Path,
    *,
    checkpoint: str | Path | None = None,
    cameras: Sequence[str] | None = None,
    source_size: tuple[int, int] | None = None,
    precision: str = "fp32",
    calibration: Iterable[Frame] | Callable[[Config], Iterable[Frame]] | None = None,
    random_weights: bool = False,
) -> Path:
    """Export a model to the folder `out`. An older bundle there is replaced only when all has gone well.

    `config` is a preset's name or a file, or None for the one in the checkpoint. The other arguments override
    it: `checkpoint` is a file or URL, and `source_size` the images' height and width. int8 needs `calibration`:
    frames like those that it will meet, or a function from the final config to them.
    """
    if precision not in get_args(Precision):
        raise ConfigError(f"--precision {precision} is not supported. Choose from {', '.join(get_args(Precision))}.")
    if (precision == "int8") != (calibration is not None):
        raise ConfigError("--precision int8 goes with frames to calibrate on: --nuscenes ROOT or --recording DIR.")
    if random_weights and checkpoint:
        raise ConfigError("Give either --checkpoint or --random-weights, not both.")
    if not (config or checkpoint):
        raise ConfigError("Give --config, or a --checkpoint that holds its own.")
    rig: dict[str, Any] = {"source_size": source_size} | ({} if cameras is None else {"cameras": cameras})
    if isinstance(config, str | Path):
        config = load_config(config, **rig)
    elif config and (cameras or source_size):
        raise ConfigError("A config that is already loaded cannot be overridden. Give its file instead.")

    with writing_bundle(Path(out)) as folder:
        if config and random_weights:
            model = create_model(config)
            tensors = weights.random_weights(model)
        else:
            config, trained = _config_and_checkpoint(config, checkpoint, rig)
            model = create_model(config).for_checkpoint(trained.weights)
            tensors = model.adapt_checkpoint(trained.weights)
        config, imported = _with_own_head(model.config)
        frames = calibration(config) if callable(calibration) else calibration
        stages = _write_stages(model, weights.load_stages(model, tensors, cast(Precision, precision)), imported, folder)
        # Cloned, because safetensors refuses tensors that share memory.
        stored = {key: tensor.clone(memory_format=torch.contiguous_format) for key, tensor in tensors.items()}
        (folder / WEIGHTS).write_bytes(safetensors.torch.save(stored))
        manifest = Manifest(
            config=config,
            views=config.views,
            precision="fp32" if precision == "fp32" else "fp16",
            random_weights=random_weights,
            stages=stages,
            state={state.output: name for name, state in model.state.items()},
            checksums=checksums(folder),
        )
        write_manifest(folder, manifest)
        if frames is not None:
            write_manifest(folder, quantize_bundle(folder, manifest, frames))
    return Path(out)


def _config_and_checkpoint(
    config: Config | None, source: str | Path | None, rig: dict[str, Any]
) -> tuple[Config, Checkpoint]:
    if not (source := source or (config.checkpoint if config else None)):
        raise ConfigError(
            "This config names no checkpoint. Give one with --checkpoint, or time it with --random-weights."
        )
    trained = read_checkpoint(str(source))
    if config is None:
        if trained.config is None:
            raise ConfigError(
                f"{source} holds no config. Give --config: a preset, or the config in the training run's folder."
            )
        return load_stored_config(trained.config, **rig), trained
    if trained.config:
        check_against_stored(config, trained.config)
    return config, trained


def _with_own_head(config: Config) -> tuple[Config, dict[str, onnx.ModelProto]]:
    """The user's graph, if there is one, and the config with the names of its outputs."""
    if not (isinstance(config, BevFusionConfig) and config.own_head):
        return config, {}
    with torch.device("meta"):
        graph = import_head(config.own_head, FuserHeads(config).features)
    names = tuple(value.name.removeprefix(OWN_PREFIX) for value in graph.graph.output if value.name != "map")
    head = config.own_head.model_copy(update={"outputs": names})
    return config.model_copy(update={"own_head": head}), {OWN_HEAD: graph}


def _write_stages(
    model: Model, stages: dict[str, Stage], imported: dict[str, onnx.ModelProto], folder: Path
) -> tuple[StageEntry, ...]:
    specs = model.prepared_specs()
    entries = []

    def write(name: str, graph: onnx.ModelProto, **kind: Any) -> None:
        inputs, outputs = TensorSpec.of_onnx(graph.graph.input), TensorSpec.of_onnx(graph.graph.output)
        entries.append(entry := StageEntry(name=name, inputs=inputs, outputs=outputs, **kind))
        (folder / entry.file).write_bytes(graph.SerializeToString())
        specs.update(outputs)

    for name, stage in stages.items():
        logger.info("Exporting %s", name)
        write(name, to_onnx(stage, {key: specs[key] for key in stage.inputs}), per_camera=stage.per_camera)
    for name, graph in imported.items():
        write(name, graph, imported=True)
    return tuple(entries)
