"""Everything that is particular to the checkpoints of MIT's code and of mmdetection3d."""

import re

import torch
from torch import Tensor

from bevperc.config.bevfusion import BevFusionConfig, Lineage
from bevperc.errors import CheckpointError
from bevperc.models.bevfusion.lift import frustum_axes, pool_grid
from bevperc.tensors import Tensors

# Our names to MIT's, applied in order. The first few put the sparse encoder's modules in MIT's lists.
SPARSE_BLOCKS = {rf"\.blocks\.{n}\.(?=conv)": f".encoder_layers.encoder_layer{n // 2 + 1}.{n % 2}." for n in range(8)}
SPARSE_STRIDED = {rf"\.strided\.{n}\.": f".encoder_layers.encoder_layer{n + 1}.2." for n in range(3)}
TO_MIT = {
    **SPARSE_BLOCKS,
    **SPARSE_STRIDED,
    r"\.strided\.3\.": ".conv_out.",
    r"\.conv(\d)\.norm\.": r".bn\1.",
    r"(conv_input|conv_out|encoder_layer\d\.2)\.weight": r"\1.0.weight",
    r"(conv_input|conv_out|encoder_layer\d\.2)\.norm\.": r"\1.1.",
    r"^lidar_encoder\.": "encoders.lidar.backbone.",
    r"backbone\.blocks\.(\d)\.": r"backbone.stages.\1.blocks.",
    r"\.merges\.(\d)\.": r".stages.\1.downsample.",
    r"\.norms\.": ".norm",
    r"\.window_attention\.": ".attn.w_msa.",
    r"\.expand\.": ".ffn.layers.0.0.",
    r"\.contract\.": ".ffn.layers.1.",
    r"^image_encoder\.backbone\.": "encoders.camera.backbone.",
    r"^image_encoder\.": "encoders.camera.neck.",
    r"^(depth_net|bev_pool)\.": "encoders.camera.vtransform.",
    r"^fuser_heads\.trunk\.": "",
    r"^decoder\.blocks\.": "decoder.backbone.blocks.",
    r"^decoder\.(deblocks|fuse|upsample)\.": r"decoder.neck.\1.",
    r"^fuser_heads\.detection\.branches\.": "heads.object.prediction_heads.0.",
    r"^fuser_heads\.detection\.": "heads.object.",
    r"^fuser_heads\.map\.": "heads.map.",
    r"\.query_decoder\.": ".decoder.0.",
    r"_posembed\.": "_posembed.position_embedding_head.",
}
MIT_TO_MMDET3D = {
    r"^encoders\.camera\.backbone\.": "img_backbone.",
    r"^encoders\.camera\.neck\.": "img_neck.",
    r"^encoders\.camera\.vtransform\.": "view_transform.",
    r"^encoders\.lidar\.backbone\.": "pts_middle_encoder.",
    r"^fuser\.": "fusion_layer.",
    r"^decoder\.backbone\.": "pts_backbone.",
    r"^decoder\.neck\.": "pts_neck.",
    r"^heads\.object\.": "bbox_head.",
    r"\.self_attn\.": ".self_attn.attn.",
    r"\.multihead_attn\.": ".cross_attn.attn.",
    r"\.linear1\.": ".ffn.layers.0.0.",
    r"\.linear2\.": ".ffn.layers.1.",
    **{rf"\.decoder\.0\.norm{n + 1}\.": f".decoder.0.norms.{n}." for n in range(3)},
}
RENAMES: dict[Lineage, list[dict[str, str]]] = {
    "mit": [TO_MIT],
    "mmdet3d": [TO_MIT, MIT_TO_MMDET3D],
    "mmdet3d-converted": [TO_MIT, MIT_TO_MMDET3D, {r"^view_transform\.": "vtransform."}],
}
SETTINGS_BEHIND = {
    r"conv_input\.0\.weight is": "points.columns and lidar.widths",
    r"lidar\.backbone\.|^pts_middle_encoder\.": "lidar and its widths",
    r"camera\.backbone\.|^img_backbone\.": "camera.backbone",
    r"camera\.neck\.|^img_neck\.": "camera.backbone and camera.neck_width",
    r"vtransform\.|^view_transform\.": "camera.lift, .depth, .depth_step, .width and .downsample",
    r"^fuser\.|^fusion_layer\.": "fuser_width and the branches' widths",
    r"^decoder\.|^pts_": "decoder",
    r"\.vel\.": "detection.velocity",
    r"(heatmap(_head)?\.1|class_encoding)\.\w+ is": "classes",
    r"^heads\.object\.|^bbox_head\.": "detection",
    r"^heads\.map\.": "map and its classes, or own_head.replaces",
    r"head": "own_head.replaces",
}
# The sparse libraries' weight layouts, as the permutation that gives (x, y, z, in, out).
SPARSE_LAYOUTS = [(0, 1, 2, 3, 4), (1, 2, 3, 4, 0), (0, 1, 2, 4, 3)]


def lineage_of(weights: Tensors) -> Lineage:
    prefixes = {key.partition(".")[0] for key in weights}
    if "vtransform" in prefixes:  # MIT's weights, and so MIT's boxes, under mmdetection3d's names.
        return "mmdet3d-converted"
    return "mmdet3d" if prefixes & {"bbox_head", "pts_backbone"} else "mit"


def checkpoint_key(config: BevFusionConfig, key: str) -> str:
    for table in RENAMES[config.lineage]:
        for ours, theirs in table.items():
            key = re.sub(ours, theirs, key)
    return key


def adapt_checkpoint(config: BevFusionConfig, weights: Tensors) -> dict[str, Tensor]:
    # The heads' 1-D convolutions are all one wide, so they are linear layers.
    adapted = {key: tensor.squeeze(2) if tensor.ndim == 3 else tensor for key, tensor in weights.items()}
    if config.own_head and config.own_head.replaces:
        adapted = {key: tensor for key, tensor in adapted.items() if not key.startswith(f"{config.own_head.replaces}.")}
    if config.lidar and (first := weights.get(checkpoint_key(config, "lidar_encoder.conv_input.weight"))) is not None:
        # Only shapes tell the layouts apart, and only the first kernel's is unambiguous.
        expected = (3, 3, 3, len(config.points.columns), config.lidar.widths[0])
        fitting = (order for order in SPARSE_LAYOUTS if first.ndim == 5 and first.permute(order).shape == expected)
        layout = next(fitting, SPARSE_LAYOUTS[0])
        adapted = {key: tensor.permute(layout) if tensor.ndim == 5 else tensor for key, tensor in adapted.items()}
    if config.camera:
        _take_geometry(config, adapted)
        depth_input = adapted.get(key := checkpoint_key(config, "depth_net.dtransform.0.weight"))
        if depth_input is not None and depth_input.shape[1:2] != (1,):
            raise CheckpointError(
                f"The checkpoint's {key} is {list(depth_input.shape)}: it reads a depth image of several channels, as "
                "MIT's later commits train. bevperc implements only the published models' one channel."
            )
    return adapted


def _take_geometry(config: BevFusionConfig, weights: dict[str, Tensor]) -> None:
    """The checkpoint records its frustum and pooling grid. We rebuild them from the config, so they must agree."""
    u, v, depths = frustum_axes(config)
    size, first_center, cells = pool_grid(config)
    grid_settings = "range, camera.cell and camera.z"
    expected = {
        "frustum": (
            torch.stack(torch.broadcast_tensors(u, v[:, None], depths[:, None, None]), dim=-1),
            "images.input_size, camera.depth and camera.depth_step",
        ),
        "dx": (size, grid_settings),
        "bx": (first_center, grid_settings),
        "nx": (cells, grid_settings),
    }
    for name, (ours, settings) in expected.items():
        theirs = weights.pop(key := checkpoint_key(config, f"bev_pool.{name}"), None)
        if theirs is not None and not (
            theirs.shape == ours.shape and theirs.float().allclose(ours.float(), 1e-3, 1e-3)
        ):
            raise CheckpointError(
                f"The checkpoint's {key} is {_brief(theirs)}, but the config's {settings} give {_brief(ours)}. "
                "Use the values that the model was trained with."
            )


def _brief(tensor: Tensor) -> str:
    last = [round(value, 3) for value in tensor.flatten()[-3:].tolist()]
    return f"{last}" if tensor.ndim == 1 else f"of shape {list(tensor.shape)}, ending in {last}"
