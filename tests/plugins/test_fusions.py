"""Standard operators that the `torch` backend runs as one kernel."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from bevperc.models.layers.swin import WindowAttention
from bevperc_plugins import attend, attend_in_windows, convolve_relu, find_top_rows, use
from tests.helpers import HAS_GPU
from tests.plugins.samples import TOLERANCE


def assert_kernel_equals_reference(fusion, device, *arguments):
    def each_tensor(change):
        return [change(value) if isinstance(value, torch.Tensor) else value for value in arguments]

    assert fusion.suits_kernel(*arguments)
    expected = fusion.reference(*each_tensor(lambda tensor: tensor.float() if tensor.is_floating_point() else tensor))
    with use("kernel"):
        actual = fusion(*each_tensor(lambda tensor: tensor.to(device))).cpu()
    assert actual.dtype == arguments[0].dtype
    torch.testing.assert_close(actual.float(), expected, atol=TOLERANCE[actual.dtype], rtol=TOLERANCE[actual.dtype])


def window_inputs(dtype, *, heads, head_width, window, size, shifted, images=2):
    torch.manual_seed(0)
    layer = WindowAttention(heads * head_width, heads, window, size, window // 2 * shifted).requires_grad_(False)
    layer.relative_position_bias_table.normal_()
    layer.fold()
    qkv = torch.randn(images, size[0] * size[1] + 1, 3 * heads * head_width)
    return qkv.to(dtype), layer.into_windows, layer.out_of_windows, layer.logit_bias.to(dtype)


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_swins_published_window(dtype, device):
    inputs = window_inputs(dtype, heads=3, head_width=32, window=7, size=(8, 9), shifted=True)
    assert_kernel_equals_reference(attend_in_windows, device, *inputs)


@settings(max_examples=12)
@given(
    dtype=st.sampled_from(list(TOLERANCE)),
    sizes=st.fixed_dictionaries(
        {
            "heads": st.integers(1, 3),
            "head_width": st.integers(1, 20),
            "window": st.integers(2, 8),
            "size": st.tuples(st.integers(1, 7), st.integers(1, 7)),
            "shifted": st.booleans(),
        }
    ),
)
def test_odd_windows(device, dtype, sizes):
    assert_kernel_equals_reference(attend_in_windows, device, *window_inputs(dtype, **sizes))


def test_a_window_too_large_for_the_kernel_runs_as_standard_operators():
    inputs = window_inputs(torch.float32, heads=1, head_width=4, window=12, size=(13, 5), shifted=True)
    with use("kernel"):
        assert torch.equal(attend_in_windows(*inputs), attend_in_windows.reference(*inputs))


def test_few_queries_and_many_keys(device):
    random = torch.Generator().manual_seed(0)
    q, k, v = (torch.randn(rows, 32, generator=random).half() for rows in (5, 400, 400))
    assert_kernel_equals_reference(attend, device, q, k, v, None, 2)


class CudnnDouble(TorchDispatchMode):
    """A test double for cuDNN's two fused calls. PyTorch has already held their arguments to its schema."""

    calls = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if not function.__name__.startswith("cudnn_convolution"):
            return function(*args, **kwargs or {})
        self.calls += 1
        x, weight, *skip, bias, stride, padding, dilation, groups = args
        sums = F.conv2d(x.float(), weight.float(), bias.float(), stride, padding, dilation, groups)
        return (sums + skip[0] * skip[1] if skip else sums).relu().to(x.dtype)


@pytest.mark.parametrize("skip", [False, True])
def test_convolution_with_bias_residual_and_relu(skip, device):
    random = torch.Generator().manual_seed(0)
    x, weight, residual = (
        torch.randn(shape, generator=random).half().contiguous(memory_format=torch.channels_last)
        for shape in ((2, 8, 9, 7), (16, 8, 3, 3), (2, 16, 5, 4))
    )
    arguments = x, weight / 16, torch.randn(16, generator=random).half(), residual if skip else None, [2, 2], [1, 1]
    if HAS_GPU:
        assert_kernel_equals_reference(convolve_relu, device, *arguments)
    else:
        with CudnnDouble() as double:
            assert_kernel_equals_reference(convolve_relu, device, *arguments)
        assert double.calls == 1


@pytest.mark.parametrize(("total", "count"), [(1, 1), (37, 37), (900, 300)])
def test_top_rows_are_a_stable_sorts(total, count, device):
    scores = torch.randn(total, generator=torch.Generator().manual_seed(0)).round(decimals=2) + 0.001
    scores[5::17], scores[7::29] = -torch.inf, torch.nan
    with use("kernel"):
        rows = find_top_rows(scores.to(device), count).cpu()
    assert torch.equal(rows, scores.sort(descending=True, stable=True).indices[:count])
