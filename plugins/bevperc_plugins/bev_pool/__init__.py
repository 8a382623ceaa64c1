"""BEV pooling: each cell sums depth probability times context over the frustum points that fall in it.

    context  [pixels, channels]  fp32 or fp16, over all cameras
    depth    [pixels, bins]      the same dtype; frustum point `i` is element `i` of it
    order    [pixels * bins]     int32: the points sorted by cell, with those in no cell last
    ends     [cells]             int32: where each cell's run in `order` ends
    returns  [cells, channels]

The product of depth and context, which is hundreds of megabytes, is never stored.
"""

from bevperc_plugins.bev_pool import cpu, reference
from bevperc_plugins.operator import Operator, lazy_launch

pool_to_bev = Operator(
    name="BevPool",
    attributes=(),
    output_shape=lambda context, depth, order, ends: (ends[0], context[1]),
    reference=reference.pool,
    cpu=cpu.pool,
    launch=lazy_launch(__name__),
)
