"""Putting a checkpoint's weights into a model's stages, strictly."""

import re
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval, fuse_linear_bn_eval

from bevperc.errors import CheckpointError
from bevperc.models.base import Model, Stage
from bevperc.models.layers.half import halve
from bevperc.tensors import Precision, Tensors


def load_stages(model: Model, weights: Tensors, precision: Precision = "fp32") -> dict[str, Stage]:
    """The model's stages, ready to run. `weights` must hold exactly their tensors, under checkpoint keys."""
    stages = _fresh_stages(model)
    slots = _slots(model, stages)
    _check(weights, slots, model.settings_behind)
    for key, slot in slots.items():
        slot.copy_(weights[key])
    for stage in stages.values():
        stage.eval().requires_grad_(False)
        _fold_batch_norms(stage)
        fold(stage)
        for module in list(stage.modules()):
            for name in getattr(module, "folded_away", ()):
                delattr(module, name)
        if precision != "fp32":  # int8 exists only in the graphs, among fp16 layers.
            halve(stage)
    return stages


def fold(network: nn.Module) -> None:
    """Call every module's `fold`, each after those of the modules within it."""
    for child in list(network.children()):
        fold(child)
    if callable(own := getattr(network, "fold", None)):
        own()


def random_weights(model: Model, seed: int = 0) -> dict[str, Tensor]:
    return _slots(model, _fresh_stages(model, seed))


def _fresh_stages(model: Model, seed: int = 0) -> dict[str, Stage]:
    with torch.random.fork_rng(devices=[]):  # The caller's random numbers are not ours to use up.
        torch.default_generator.manual_seed(seed)
        return model.stages()


def _slots(model: Model, stages: dict[str, Stage]) -> dict[str, Tensor]:
    state = nn.ModuleDict(stages).state_dict()
    return {model.checkpoint_key(key): slot for key, slot in state.items() if "num_batches_tracked" not in key}


def _check(weights: Tensors, slots: Tensors, settings_behind: Mapping[str, str]) -> None:
    shared = [key for key in slots if key in weights]
    problems = {
        "missing": [key for key in slots if key not in weights],
        "unknown": [key for key in weights if key not in slots],
        "wrong shape": [
            f"{key} is {list(weights[key].shape)}, not {list(slots[key].shape)}"
            for key in shared
            if weights[key].shape != slots[key].shape
        ],
        "NaN or infinite": [key for key in shared if not weights[key].isfinite().all()],
    }
    if lines := [f"  {kind} ({len(keys)}): {_first_few(keys)}" for kind, keys in problems.items() if keys]:
        misfits = [item for kind, items in problems.items() if kind != "NaN or infinite" for item in items]
        suspects = [next((s for p, s in settings_behind.items() if re.search(p, item)), None) for item in misfits]
        settings = _first_few(filter(None, dict.fromkeys(suspects)))
        advice = "Check that the config describes the model that was trained" + (f": {settings}." if settings else ".")
        raise CheckpointError("\n".join(["The checkpoint's weights do not fit the config.", *lines, advice]))


def _first_few(items: Iterable[str], count: int = 3) -> str:
    items = list(items)
    return "; ".join(items[:count]) + ("; ..." if len(items) > count else "")


def _fold_batch_norms(network: nn.Module) -> None:
    for module in list(network.modules()):
        for name, norm_name in getattr(module, "batch_norms", {}).items():
            layer, norm = getattr(module, name), getattr(module, norm_name)
            if isinstance(layer, nn.Linear):
                setattr(module, name, fuse_linear_bn_eval(layer, norm))
            else:
                setattr(module, name, fuse_conv_bn_eval(layer, norm, transpose=layer.transposed))
            setattr(module, norm_name, nn.Identity())
