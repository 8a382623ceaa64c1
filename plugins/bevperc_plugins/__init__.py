"""bevperc's custom operators, and the TensorRT plugin that runs them inside an engine."""

from bevperc_plugins.attention import attend
from bevperc_plugins.bev_pool import pool_to_bev
from bevperc_plugins.conv_relu import convolve_relu
from bevperc_plugins.deformable_aggregation import deformable_aggregate
from bevperc_plugins.depth_images import draw_depths
from bevperc_plugins.dispatch import Implementation, use
from bevperc_plugins.fusion import Fusion
from bevperc_plugins.operator import DOMAIN, VERSION, Operator, is_custom
from bevperc_plugins.pixels import ENCODINGS, convert_pixels, remap_pixels
from bevperc_plugins.pool_index import Frustum, index_frustum
from bevperc_plugins.resize import Resize
from bevperc_plugins.site_lookup import find_rows
from bevperc_plugins.sites import Sites, Window
from bevperc_plugins.sparse_conv import sparse_convolve
from bevperc_plugins.top_rows import find_top_rows
from bevperc_plugins.usable_points import find_usable_points
from bevperc_plugins.voxelization import VoxelGrid, gather_voxel_points, voxelize
from bevperc_plugins.window_attention import attend_in_windows

OPERATORS = {operator.name: operator for operator in (deformable_aggregate, pool_to_bev, sparse_convolve)}

__all__ = [
    "DOMAIN",
    "ENCODINGS",
    "OPERATORS",
    "VERSION",
    "Frustum",
    "Fusion",
    "Implementation",
    "Operator",
    "Resize",
    "Sites",
    "VoxelGrid",
    "Window",
    "attend",
    "attend_in_windows",
    "convert_pixels",
    "convolve_relu",
    "deformable_aggregate",
    "draw_depths",
    "find_rows",
    "find_top_rows",
    "find_usable_points",
    "gather_voxel_points",
    "index_frustum",
    "is_custom",
    "pool_to_bev",
    "remap_pixels",
    "sparse_convolve",
    "use",
    "voxelize",
]
