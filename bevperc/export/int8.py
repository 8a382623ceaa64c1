"""From an fp16 bundle to an int8 one: measure its activations, choose the layers, and rewrite the graphs."""

import bisect
import logging
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import onnx

from bevperc.backends.onnx_runtime import OnnxRuntime
from bevperc.bundle import Bundle, Manifest, StageEntry, checksums
from bevperc.errors import ConfigError
from bevperc.export.calibration import Scale, calibrate
from bevperc.export.quantization import Quantizer
from bevperc.export.trials import CPU, USUAL, Trials, keeping_some
from bevperc.frame import Frame
from bevperc.result import Result
from bevperc.tensors import Tensors

logger = logging.getLogger(__name__)

MAX_ERROR = 0.1  # Of an image stage's outputs, in root mean squares.
GROUP = 5  # Layers that are tried together on features. Each trial loads the whole stage.
RESULT_GROUPS = 16  # For the trials on results. A model that can afford more frames than that gets as many groups.
TRIAL_OPERATIONS = 1e12  # Sets the frames in such a trial, so that a large model's take minutes and not hours.
TRIAL_FRAMES = (4, 64)  # The fewest and the most.

Layer = tuple[str, str]  # Its stage's name, and its own.


class _Network:
    """The stages that are ours to quantize."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        own = [stage for stage in manifest.stages if not stage.imported]
        self.quantizers = {stage.name: Quantizer(onnx.load(folder / stage.file)) for stage in own}
        self.scales: Mapping[str, Mapping[str, Scale]] = {}

    def graphs(self, layers: Collection[Layer]) -> dict[str, onnx.ModelProto]:
        """Those that change."""
        chosen = {stage: [name for owner, name in layers if owner == stage] for stage in self.quantizers}
        return {
            stage: self.quantizers[stage].quantized(self.scales[stage], own) for stage, own in chosen.items() if own
        }

    def operations(self, layers: Collection[Layer]) -> int:
        return sum(self.quantizers[stage].operations([name]) for stage, name in layers)


def quantize_bundle(folder: Path, manifest: Manifest, frames: Iterable[Frame], pass_mark: float) -> Manifest:
    """Returns the new manifest."""
    network, kept = _Network(folder, manifest), list[Frame]()
    operations = sum(quantizer.operations(quantizer.candidates) for quantizer in network.quantizers.values())
    frames = keeping_some(frames, kept, int(np.clip(TRIAL_OPERATIONS / max(operations, 1), *TRIAL_FRAMES)))
    logger.info("Calibrating")
    tensors = {name: quantizer.tensors() for name, quantizer in network.quantizers.items()}
    network.scales, samples = calibrate(folder, tensors, frames)

    layers: list[Layer] = []
    for stage in (stage for stage in manifest.stages if not stage.imported):
        quantizer, scales = network.quantizers[stage.name], network.scales[stage.name]
        names = quantizer.layers(scales)
        if stage.per_camera and names:
            names = _keeping_features(stage, quantizer, scales, names, samples[stage.name])
        layers += [(stage.name, name) for name in names]
    if layers and not manifest.random_weights:  # Untrained weights have no results to keep.
        logger.info("Trying %d layers on the results of %d frames", len(layers), len(kept))
        layers = _keeping_results(network, layers, Trials(Bundle(folder), kept), pass_mark)
    if not layers:
        raise ConfigError(
            "No layer of this model gains from int8 and keeps its results. Use --precision fp16, or lower --pass-mark."
        )

    graphs, stages = network.graphs(layers), []
    for stage in manifest.stages:
        if count := sum(owner == stage.name for owner, _ in layers):
            logger.info("%s has %d int8 layers", stage.name, count)
            (folder / stage.file).write_bytes(graphs[stage.name].SerializeToString())
        stages.append(stage.model_copy(update={"int8_layers": count}))
    return manifest.model_copy(update={"precision": "int8", "stages": tuple(stages), "checksums": checksums(folder)})


def _keeping_results(network: _Network, layers: Sequence[Layer], trials: Trials, pass_mark: float) -> list[Layer]:
    """The most that pass, starting from those that do the least harm for the arithmetic that they save."""

    @cache
    def results(chosen: tuple[Layer, ...]) -> list[Result]:
        return trials.results(network.graphs(chosen))

    def fails(chosen: tuple[Layer, ...]) -> bool:
        return pass_mark > 0 and not trials.passes_with_margin(results(chosen), pass_mark)

    if fails(chosen := tuple(layers)):
        size = math.ceil(len(layers) / max(RESULT_GROUPS, len(trials.expected)))
        groups = [chosen[first : first + size] for first in range(0, len(layers), size)]
        gentlest = sorted(groups, key=lambda group: trials.harm(results(group)))
        groups.sort(key=lambda group: trials.harm(results(group)) / network.operations(group))
        choices = [sum(groups[:count], ()) for count in range(len(groups))]
        chosen = choices[bisect.bisect(choices, False, lo=1, key=fails) - 1]
        # If none has that margin, the gentlest group that passes at all will do.
        chosen = chosen or next((group for group in gentlest if trials.lowest(results(group)) >= pass_mark), ())
        if not chosen:
            return []
    if reached := trials.shares(results(chosen)):
        figures = ", ".join(f"{name} {share:.1%}" for name, share in reached.items())
        logger.info("Against fp32 on those frames, as `eval --against` counts: %s", figures)
    else:
        logger.warning("No box in those frames scores %g, so int8's agreement with fp32 is unknown.", USUAL.min_score)
    share = network.operations(chosen) / network.operations(layers)
    advice = "" if share == 1 else " A lower --pass-mark takes more."
    logger.info("int8 takes %.0f%% of the arithmetic that it could.%s", 100 * share, advice)
    return list(chosen)


def _keeping_features(
    stage: StageEntry, quantizer: Quantizer, scales: Mapping[str, Scale], layers: list[str], sample: Tensors
) -> list[str]:
    """A trained backbone can magnify an early layer's rounding tenfold, which only its outputs show."""
    backend = OnnxRuntime(CPU)

    def outputs(chosen: Collection[str]) -> Tensors:
        entry = stage.model_copy(update={"int8_layers": len(chosen)})
        return backend.load_stage(entry, quantizer.quantized(scales, chosen))(sample)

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
