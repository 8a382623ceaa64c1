"""Writes a bundle: one ONNX file per stage, the weights, and the manifest."""

import logging
from pathlib import Path

import safetensors.torch
import torch

from bevperc.bundle import MANIFEST, WEIGHTS, Manifest, StageEntry, writing_bundle
from bevperc.config import Config, load_config
from bevperc.errors import ConfigError
from bevperc.export.checkpoint import read_checkpoint
from bevperc.export.onnx_graph import to_onnx
from bevperc.files import sha256
from bevperc.models import create_model, weights
from bevperc.models.base import Model
from bevperc.tensors import Tensors, TensorSpec

logger = logging.getLogger(__name__)


def export(
    config: Config | str | Path, out: str | Path, *, checkpoint: str | Path | None = None, random_weights: bool = False
) -> Path:
    """Export a model to the folder `out`. An older bundle there is replaced only when all has gone well.

    `config` is a preset's name or a YAML file, and `checkpoint` a file or URL that overrides the config's.
    """
    model = create_model(load_config(config) if isinstance(config, str | Path) else config)
    if random_weights and checkpoint:
        raise ConfigError("Give either --checkpoint or --random-weights, not both.")
    source = checkpoint or model.config.checkpoint
    if not (random_weights or source):
        raise ConfigError(
            "This config names no checkpoint. Give one with --checkpoint, or time it with --random-weights."
        )

    with writing_bundle(Path(out)) as folder:
        if random_weights:
            tensors = weights.random_weights(model)
        else:
            tensors = read_checkpoint(str(source))
            model = model.for_checkpoint(tensors)
            tensors = model.adapt_checkpoint(tensors)
        stages = _write_stages(model, tensors, folder)
        # Cloned, because safetensors refuses tensors that share memory.
        stored = {key: tensor.clone(memory_format=torch.contiguous_format) for key, tensor in tensors.items()}
        (folder / WEIGHTS).write_bytes(safetensors.torch.save(stored))
        manifest = Manifest(
            config=model.config,
            precision="fp32",
            random_weights=random_weights,
            stages=stages,
            state={state.output: name for name, state in model.state.items()},
            checksums={file.name: sha256(file.read_bytes()) for file in sorted(folder.iterdir())},
        )
        (folder / MANIFEST).write_text(manifest.model_dump_json(indent=2), encoding="utf-8")
    return Path(out)


def _write_stages(model: Model, tensors: Tensors, folder: Path) -> tuple[StageEntry, ...]:
    specs = model.prepared_specs()
    entries = []
    for name, stage in weights.load_stages(model, tensors).items():
        logger.info("Exporting %s", name)
        inputs = {key: specs[key] for key in stage.inputs}
        graph = to_onnx(stage, inputs)
        outputs = TensorSpec.of_onnx(graph.graph.output)
        entries.append(entry := StageEntry(name=name, per_camera=stage.per_camera, inputs=inputs, outputs=outputs))
        (folder / entry.file).write_bytes(graph.SerializeToString())
        specs |= outputs
    return tuple(entries)
