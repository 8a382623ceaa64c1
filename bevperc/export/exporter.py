"""Writes a bundle: one ONNX file per stage, the weights, and the manifest."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast, get_args

import onnx
import safetensors.torch
import torch

from bevperc.bundle import WEIGHTS, Bundle, Manifest, StageEntry, checksums, write_manifest, writing_bundle
from bevperc.config import ModelConfig
from bevperc.config.images import describe_views
from bevperc.errors import BundleError, ConfigError
from bevperc.export.fitting import fit_checkpoint
from bevperc.export.int8 import quantize_bundle
from bevperc.export.onnx_graph import to_onnx
from bevperc.export.trials import USUAL
from bevperc.files import sha256
from bevperc.frame import Frame
from bevperc.models import create_model, weights
from bevperc.models.base import Model, Stage
from bevperc.models.loading import Loaded, load
from bevperc.tensors import Precision, Tensors, TensorSpec

logger = logging.getLogger(__name__)


def export(
    config: ModelConfig | str | Path | None,
    out: str | Path,
    *,
    checkpoint: str | Path | None = None,
    cameras: Sequence[str] | None = None,
    source_size: tuple[int, int] | None = None,
    precision: str = "fp32",
    calibration: Iterable[Frame] | Callable[[ModelConfig], Iterable[Frame]] | None = None,
    pass_mark: float = USUAL.pass_mark,
    random_weights: bool = False,
    replace_another: bool = True,
) -> Path:
    """Export a model to the folder `out`. An older bundle there is replaced only when all has gone well.

    `config` is a preset's name or a file, or None for the one in the checkpoint. The other arguments override
    it: `checkpoint` is a file or URL, and `source_size` the images' height and width. int8 needs `calibration`:
    frames like those that it will meet, or a function from the final config to them. Its layers are those whose
    results agree with fp32's to `pass_mark`. Without `replace_another`, only a bundle of the same weights and
    config is replaced.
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
    if isinstance(config, ModelConfig) and (cameras or source_size):
        raise ConfigError("A config that is already loaded cannot be overridden. Give its file instead.")
    loaded = Loaded.of(config) if isinstance(config, ModelConfig) else load(config, **rig) if config else None

    with writing_bundle(Path(out)) as folder:
        model, tensors = _random_model(loaded) if loaded and random_weights else _trained_model(loaded, checkpoint, rig)
        model, imported = model.with_imported_stages()
        config = model.config
        _say_what_follows(config)
        network = weights.load_stages(model, tensors, cast(Precision, precision))
        # They are cloned, because safetensors refuses tensors that share memory.
        stored = safetensors.torch.save({k: v.clone(memory_format=torch.contiguous_format) for k, v in tensors.items()})
        if not replace_another:
            _refuse_to_replace_another(Path(out), config, sha256(stored))
        (folder / WEIGHTS).write_bytes(stored)
        frames = calibration(config) if callable(calibration) else calibration
        stages = _write_stages(model, network, imported, folder)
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
            write_manifest(folder, quantize_bundle(folder, manifest, frames, pass_mark))
    return Path(out)


def _random_model(loaded: Loaded) -> tuple[Model, Tensors]:
    model = create_model(loaded.config)
    return model, weights.random_weights(model)


def _trained_model(loaded: Loaded | None, source: str | Path | None, rig: dict[str, Any]) -> tuple[Model, Tensors]:
    if not (source := source or (loaded.config.checkpoint if loaded else None)):
        raise ConfigError(
            "This config names no checkpoint. Give one with --checkpoint, or time it with --random-weights."
        )
    _, model, tensors = fit_checkpoint(loaded, str(source), rig)
    return model, tensors


def _say_what_follows(config: ModelConfig) -> None:
    views = describe_views(config.views, config.images.input_size) if config.images else ()
    for line in (*views, *config.consequences()):
        logger.info("%s", line)


def _refuse_to_replace_another(out: Path, config: ModelConfig, weights_checksum: str) -> None:
    def identity(config: ModelConfig) -> object:
        return config.answer_settings(), config.views

    if out.exists() and any(out.iterdir()):
        with suppress(BundleError):
            there = Bundle(out).manifest
            if there.checksums[WEIGHTS] == weights_checksum and identity(there.config) == identity(config):
                return
        raise BundleError(f"{out} holds another model, so it was left alone. To replace it, give --out {out}.")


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
        write(
            name,
            to_onnx(stage, {key: specs[key] for key in stage.inputs}),
            per_camera=stage.per_camera,
            row_sizes=stage.row_sizes,
        )
    for name, graph in imported.items():
        write(name, graph, imported=True)
    return tuple(entries)
