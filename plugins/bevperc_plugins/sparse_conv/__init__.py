"""Sparse convolution, with bias, an optional residual and ReLU folded in.

    features    [input rows, inputs]   fp32 or fp16
    neighbours  [rows, taps]           int32: the input row under each tap of the kernel
    count       [1]                    int32: rows 1 to `count` are sites
    weight      [taps, inputs, outputs]
    bias        [outputs]
    residual    [rows, outputs]        optional
    returns     [rows, outputs]

Row 0 stands for "no site". It is zero in the input and the output, and so are the rows past `count`.
"""

from bevperc_plugins.operator import Operator, lazy_launch
from bevperc_plugins.sparse_conv import cpu, reference

sparse_convolve = Operator(
    name="SparseConv",
    attributes=(),
    output_shape=lambda features, neighbours, count, weight, *_: (neighbours[0], weight[2]),
    reference=reference.convolve,
    cpu=cpu.convolve,
    launch=lazy_launch(__name__),
)
