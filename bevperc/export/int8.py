"""From an fp16 bundle to an int8 one: measure its activations, choose the layers, and rewrite the graphs."""

import logging
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import onnx
import torch

from bevperc.backends.onnx_runtime import OnnxRuntime
from bevperc.bundle import Manifest, StageEntry, checksums
from bevperc.errors import ConfigError
from bevperc.export.calibration import Scale, calibrate
from bevperc.export.quantization import Quantizer
from bevperc.frame import Frame
from bevperc.tensors import Tensors

logger = logging.getLogger(__name__)

MAX_ERROR = 0.1  # Of an image stage's outputs, in root mean squares.
GROUP = 5  # Layers that are tried together. Each trial loads the whole stage.


def quantize_bundle(folder: Path, manifest: Manifest, frames: Iterable[Frame]) -> Manifest:
    """Returns the new manifest."""
    graphs = {stage.name: onnx.load(folder / stage.file) for stage in manifest.stages if not stage.imported}
    logger.info("Calibrating")
    steps, samples = calibrate(folder, {name: Quantizer(graph).tensors() for name, graph in graphs.items()}, frames)
    stages = []
    for stage in manifest.stages:
        if not stage.imported:
            quantizer, own = Quantizer(graph := graphs[stage.name]), steps[stage.name]
            layers = quantizer.layers(own)
            if stage.per_camera and layers:
                layers = _harmless(stage, graph, own, layers, samples[stage.name])
            if layers:
                logger.info("%s has %d int8 layers", stage.name, len(layers))
                (folder / stage.file).write_bytes(quantizer.quantized(own, layers).SerializeToString())
                stage = stage.model_copy(update={"int8_layers": len(layers)})
        stages.append(stage)
    if not any(stage.int8_layers for stage in stages):
        raise ConfigError("No layer of this model would gain from int8 on these frames. Use --precision fp16.")
    return manifest.model_copy(update={"precision": "int8", "stages": tuple(stages), "checksums": checksums(folder)})


def _harmless(
    stage: StageEntry, graph: onnx.ModelProto, steps: Mapping[str, Scale], layers: list[str], sample: Tensors
) -> list[str]:
    """A trained backbone can magnify an early layer's rounding tenfold, which only its outputs show."""
    backend, quantizer = OnnxRuntime(torch.device("cpu")), Quantizer(graph)

    def outputs(chosen: Collection[str]) -> Tensors:
        entry = stage.model_copy(update={"int8_layers": len(chosen)})
        return backend.load_stage(entry, quantizer.quantized(steps, chosen))(sample)

    def error(chosen: Collection[str]) -> float:
        return max(
            ((value - exact[name]).norm() / exact[name].norm()).item() for name, value in outputs(chosen).items()
        )

    exact = outputs(())
    if error(layers) <= MAX_ERROR:
        return layers
    groups = [layers[first : first + GROUP] for first in range(0, len(layers), GROUP)]
    groups.sort(key=lambda group: error(group) ** 2 / quantizer.operations(group))  # The best bargains first.
    for count in reversed(range(1, len(groups))):
        if error(chosen := [layer for group in groups[:count] for layer in group]) <= MAX_ERROR:
            return chosen
    return []
