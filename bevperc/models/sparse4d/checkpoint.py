"""Everything that is particular to upstream's checkpoints."""

import re

import torch
from torch import Tensor

from bevperc.errors import CheckpointError
from bevperc.models.sparse4d.config import Sparse4DConfig
from bevperc.tensors import Tensors

# Upstream keeps all decoder layers in one flat list, seven modules to a layer, less the first three.
MODULES_PER_LAYER = 7
POSITIONS = {
    "bank_attention": -3,
    "self_attention": -2,
    "attention_norm": -1,
    "aggregation": 0,
    "ffn": 1,
    "ffn_norm": 2,
    "refinement": 3,
}

# Our names to upstream's, applied in order. {first} and {last} are the two refinements that classify.
RENAMES = {
    r"^image_encoder\.backbone\.": "img_backbone.",
    r"^image_encoder\.(\w+_convs\.\d)\.": r"img_neck.\1.conv.",
    r"^decoder\.(anchor|instance_feature)$": r"head.instance_bank.\1",
    r"^decoder\.widening\.": "head.",
    r"^decoder\.first_classes\.": "head.layers.{first}.cls_layers.",
    r"^decoder\.last_classes\.": "head.layers.{last}.cls_layers.",
    r"^decoder\.quality\.": "head.layers.{last}.quality_layers.",
    r"^decoder\.": "head.",
    r"\.(in_proj_|out_proj)": r".attn.\1",
    r"\.(fix_scale|learnable_fc)": r".kps_generator.\1",
    r"\.expand\.": ".layers.0.0.",
    r"\.contract\.": ".layers.1.",
    r"\.scale$": ".layers.11.scale",
}
SETTINGS_BEHIND = {
    r"^img_backbone\.|lateral_convs": "backbone.depth and backbone.width",
    r"instance_bank\.": "instances",
    r"cls_layers\.6\.\w+ is": "classes",
    r"weights_fc\.\w+ is|kps_generator\.\S+ is": "key_points and groups",
    r"^(head|img_neck)\.\S+ is": "width",
    r"^head\.layers\.": "layers",
}


def _index(layer: int, module: str) -> int:
    return MODULES_PER_LAYER * layer + POSITIONS[module]


def checkpoint_key(config: Sparse4DConfig, key: str) -> str:
    key = re.sub(r"^(decoder\.layers)\.(\d+)\.(\w+)", lambda m: f"{m[1]}.{_index(int(m[2]), m[3])}", key)
    first, last = _index(0, "refinement"), _index(config.layers - 1, "refinement")
    for ours, theirs in RENAMES.items():
        key = re.sub(ours, theirs.format(first=first, last=last), key)
    return key


def adapt_checkpoint(config: Sparse4DConfig, weights: Tensors) -> dict[str, Tensor]:
    version = 3 if "head.fc_before.weight" in weights else 2
    if "head.instance_bank.anchor" in weights and version != config.version:
        raise CheckpointError(
            f"This is a Sparse4D v{version} checkpoint, but the config is for v{config.version}. "
            f"Use --config sparse4d-v{version}-r50, or set `version: {version}`."
        )
    refinements = [f"head.layers.{_index(layer, 'refinement')}" for layer in range(config.layers)]
    unused = (
        "depth_branch.",
        "head.instance_bank.anchor_handler.",
        *(f"{name}.cls_layers." for name in refinements[1:-1]),
        *(f"{name}.quality_layers." for name in refinements[:-1]),
    )
    # v2 stores no fixed key points. v3's were randomised before training, so its own must win.
    fixed = torch.tensor(config.key_points.fixed, dtype=torch.float32)
    defaults = {
        f"head.layers.{_index(layer, 'aggregation')}.kps_generator.fix_scale": fixed for layer in range(config.layers)
    }
    return defaults | {key: tensor for key, tensor in weights.items() if not key.startswith(unused)}
