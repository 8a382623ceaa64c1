"""bevperc's custom operators, and the TensorRT plugin that runs them inside an engine."""

from bevperc_plugins.bev_pool import pool_to_bev
from bevperc_plugins.deformable_aggregation import deformable_aggregate
from bevperc_plugins.dispatch import Implementation, use
from bevperc_plugins.operator import DOMAIN, VERSION, Operator, is_custom
from bevperc_plugins.resize import Resize
from bevperc_plugins.site_lookup import find_rows
from bevperc_plugins.sparse_conv import sparse_convolve

OPERATORS = {operator.name: operator for operator in (deformable_aggregate, pool_to_bev, sparse_convolve)}

__all__ = [
    "DOMAIN",
    "OPERATORS",
    "VERSION",
    "Implementation",
    "Operator",
    "Resize",
    "deformable_aggregate",
    "find_rows",
    "is_custom",
    "pool_to_bev",
    "sparse_convolve",
    "use",
]
