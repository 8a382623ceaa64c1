"""Deformable aggregation over several cameras' feature pyramids, with its projection and softmax fused in.

    features         [cameras, pixels, channels]        fp32 or fp16: the pyramid, level after level
    points           [instances, points, 3]             fp32
    projections      [cameras, 3, 4]                    fp32, onto an image that spans 0 to 1
    instance_logits  [instances, levels, points, groups]
    camera_logits    [cameras, levels, points, groups]
    height, width    the first level's size; each later level is half the last, rounded up
    returns          [instances, channels]

A sample's logit is its instance's plus its camera's. A group is a run of consecutive channels.
"""

from bevperc_plugins.deformable_aggregation import cpu, reference
from bevperc_plugins.operator import Operator, lazy_launch

deformable_aggregate = Operator(
    name="DeformableAggregation",
    attributes=("height", "width"),
    output_shape=lambda features, points, *_: (points[0], features[2]),
    reference=reference.aggregate,
    cpu=cpu.aggregate,
    launch=lazy_launch(__name__),
)
