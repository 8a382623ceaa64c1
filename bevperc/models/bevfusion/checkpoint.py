"""What a BEVFusion checkpoint of any lineage holds besides plain weights, and which settings shape those."""

import torch
from torch import Tensor

from bevperc.errors import CheckpointError
from bevperc.models.bevfusion.config import BevFusionConfig
from bevperc.models.bevfusion.lidar import encoded_width
from bevperc.models.bevfusion.lidar_config import SparseEncoderConfig
from bevperc.models.bevfusion.lift import frustum_axes, pool_grid
from bevperc.models.bevfusion.lineages import LINEAGES, awml
from bevperc.tensors import Tensors

SETTINGS_BEHIND = {
    r"conv_input\.0\.weight is": "points.columns and lidar.widths",
    r"pfn_layers": "points.columns, lidar.widths and lidar.with_distance",
    r"aug_features|exponents": "lidar.encoding",
    r"lidar\.backbone\.|^pts_middle_encoder\.": "lidar and its widths",
    r"camera\.backbone\.|^img_backbone\.": "camera.backbone",
    r"camera\.neck\.|^img_neck\.": "camera.backbone, .neck and .neck_width",
    r"vtransform\.|^view_transform\.": "camera.lift, .depth, .depth_step, .width and .downsample",
    r"^fuser\.|^fusion_layer\.": "fuser_width, fuser_kernel and the branches' widths",
    r"^decoder\.|^pts_": "decoder",
    r"\.vel\.": "detection.velocity",
    r"(heatmap(_head)?\.1|class_encoding)\.\w+ is": "classes",
    r"^heads\.object\.|^bbox_head\.": "detection",
    r"^heads\.map\.": "map and its classes, rename_weights, or own_head.replaces",
    r"head": "own_head.replaces",
}
# The sparse libraries' weight layouts, as the permutation that gives (x, y, z, in, out).
SPARSE_LAYOUTS = [(0, 1, 2, 3, 4), (1, 2, 3, 4, 0), (0, 1, 2, 4, 3)]


def for_checkpoint(config: BevFusionConfig, weights: Tensors) -> BevFusionConfig:
    """The config with what only the checkpoint's keys can tell."""
    lineage = next(name for name, each in LINEAGES.items() if each.claims_weights(weights))
    camera = config.camera and config.camera.model_copy(update={"wide_depth_net": awml.has_wide_depth_net(weights)})
    return config.model_copy(update={"lineage": lineage, "camera": camera})


def checkpoint_key(config: BevFusionConfig, key: str) -> str:
    return LINEAGES[config.lineage].checkpoint_key(config, key)


def adapt_checkpoint(config: BevFusionConfig, weights: Tensors) -> dict[str, Tensor]:
    # The heads' 1-D convolutions are all one wide, so they are linear layers.
    adapted = {key: tensor.squeeze(2) if tensor.ndim == 3 else tensor for key, tensor in weights.items()}
    adapted = {
        key: tensor for key, tensor in adapted.items() if tensor.numel()
    }  # An unused encoding leaves empty ones.
    if config.own_head and config.own_head.replaces:
        adapted = {key: tensor for key, tensor in adapted.items() if not key.startswith(f"{config.own_head.replaces}.")}
    first = weights.get(checkpoint_key(config, "lidar_encoder.conv_input.weight"))
    if isinstance(config.lidar, SparseEncoderConfig) and first is not None:
        # Only shapes tell the layouts apart, and only the first kernel's is unambiguous.
        expected = (3, 3, 3, encoded_width(config), config.lidar.widths[0])
        fitting = (order for order in SPARSE_LAYOUTS if first.ndim == 5 and first.permute(order).shape == expected)
        layout = next(fitting, SPARSE_LAYOUTS[0])
        adapted = {key: tensor.permute(layout) if tensor.ndim == 5 else tensor for key, tensor in adapted.items()}
    if config.camera:
        _take_geometry(config, adapted)
        depth_input = adapted.get(key := checkpoint_key(config, "depth_net.dtransform.first.conv.weight"))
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
