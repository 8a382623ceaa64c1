"""The index tables, against their definitions, in each way of building them."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from bevperc import Camera
from bevperc.models.bevfusion.lift import camera_matrices, frustum_axes, view_table
from bevperc.models.bevfusion.preparation import PoolIndex
from bevperc.models.bevfusion.voxels import SUBMANIFOLD, strided_windows
from bevperc.models.generated import LOOKING_ALONG_Y
from bevperc.models.layers.images import projection
from bevperc_plugins import VoxelGrid, draw_depths, sparse_convolve, use, voxelize
from tests.helpers import fusion_config

MOUNT = LOOKING_ALONG_Y + np.outer([0.03, 0.17, 0, 0], [0, 0, 0, 1])  # So that no point lies on a cell border.
CAMERA = Camera(None, np.array([[90.0, 0, 66], [0, 95, 33], [0, 0, 1]]), MOUNT)


@pytest.fixture(scope="module", params=["cpu", "reference", "kernel"])
def place(request, device):
    """Chooses the implementation, and gives the device for its tensors."""
    with use(request.param):
        yield device if request.param == "kernel" else torch.device("cpu")


@settings(max_examples=15)
@given(
    shape=st.tuples(st.integers(1, 7), st.integers(1, 7), st.integers(3, 7)),
    window=st.sampled_from([SUBMANIFOLD, *strided_windows(fusion_config().lidar)]),
    density=st.sampled_from([0, 0.05, 0.3, 1]),
    seed=st.integers(0, 99),
)
def test_sparse_convolution_equals_dense_conv3d(place, shape, window, density, seed):
    random = torch.Generator().manual_seed(seed)
    active = torch.rand(shape, generator=random) < density
    dense = torch.randn(3, *shape, generator=random) * active
    weight, bias = torch.randn(*window.kernel, 3, 4, generator=random), torch.randn(4, generator=random)

    def conv3d(x, kernel, bias=None):
        return F.conv3d(x, kernel.permute(4, 3, 0, 1, 2), bias, window.stride, window.padding)

    reached = active if window == SUBMANIFOLD else conv3d(active[None].float(), torch.ones(*window.kernel, 1, 1)) > 0
    expected = conv3d(dense, weight, bias).relu() * reached

    centers = F.pad(active.nonzero() + 0.5, (0, 0, 0, 1), value=-9).to(place)
    corner, size = torch.zeros(3, device=place), torch.ones(3, device=place)
    sites, _ = voxelize(centers, centers[:, 0] > 0, corner, size, VoxelGrid(shape, shape, len(centers) + 1, 1))
    outputs = sites if window == SUBMANIFOLD else sites.downsampled(window, 400)
    tables = sites.neighbours(outputs, window).cpu(), outputs.count.cpu()
    rows = sparse_convolve.reference(F.pad(dense[:, active].T, (0, 0, 1, 2)), *tables, weight.flatten(0, 2), bias)

    assert outputs.count.item() == reached.sum()
    torch.testing.assert_close(rows[outputs.dense_rows().cpu().long()].permute(3, 0, 1, 2), expected, atol=1e-4, rtol=0)


@settings(max_examples=15)
@given(count=st.integers(1, 200), limit=st.integers(1, 30), seed=st.integers(0, 99))
def test_voxels_are_those_of_visiting_points_in_order(place, count, limit, seed):
    random = np.random.default_rng(seed)
    points = random.uniform(0, 0.75, (count, 5)).astype(np.float32)
    usable = random.random(count) < 0.9
    voxels, met = {}, set()
    for point in points[usable]:
        met.add(cell := tuple(np.floor((point[:3] - np.float32([-6, -4, -3])) / np.float32(0.25))))
        if cell in voxels or len(voxels) < limit:
            voxels.setdefault(cell, []).append(point)
    expected = np.zeros((limit + 1, 5))
    for row, cell in enumerate(sorted(voxels), start=1):
        expected[row] = np.mean(voxels[cell][:3], axis=0)

    tensors = (torch.tensor(value, device=place) for value in (points, usable, [-6.0, -4, -3], [0.25] * 3))
    sites, means = voxelize(*tensors, VoxelGrid((64, 96, 24), (64, 96, 25), limit, points_per_voxel=3))
    np.testing.assert_allclose(means.cpu(), expected, atol=1e-6)
    assert (sites.count.item(), sites.needed.item()) == (len(voxels), len(met))


def test_each_frustum_point_lands_in_its_cell_of_an_off_centre_grid(place):
    config = fusion_config(cameras=["only"])
    index = PoolIndex(config).to(place)(torch.from_numpy(camera_matrices([CAMERA])).to(place))
    order, ends = (tensor.cpu() for tensor in index.values())
    actual = np.empty(len(order), int)
    actual[order] = np.searchsorted(ends, np.arange(len(order)), side="right")

    columns, rows, depths = frustum_axes(config)
    v, u, depth = (axis.flatten() for axis in np.meshgrid(rows, columns, depths, indexing="ij"))
    unproject = np.linalg.inv(np.vstack([projection(config.views["only"], CAMERA), [0, 0, 0, 1]]))
    x, y, z, _ = unproject @ [u * depth, v * depth, depth, np.ones_like(depth)]
    i, j, k = np.trunc([x + 6, y + 4, (z + 10) / 20])
    inside = (i >= 0) & (i < 16) & (j >= 0) & (j < 24) & (k == 0)
    assert (inside & (x < -6)).any()  # Truncation takes in a strip beyond the low edge.
    assert not inside.all()
    np.testing.assert_array_equal(actual, np.where(inside, i * 24 + j, 16 * 24))


def test_depth_image(place):
    config = fusion_config(cameras=["only"])
    unproject = np.linalg.inv(np.vstack([projection(config.views["only"], CAMERA), [0, 0, 0, 1]]))
    # Column, row and depth: three on one pixel, a corner, one off each of two edges, and one behind.
    wanted = [
        (10.5, 20.5, 4),
        (10.2, 20.8, 9),
        (10.5, 20.5, 2),
        (71.5, 0.5, 3),
        (-0.5, 5, 3),
        (5, 40.5, 3),
        (30, 30, -5),
    ]
    points = torch.tensor(np.array([unproject @ [u * d, v * d, d, 1] for u, v, d in wanted])).float()
    usable = torch.arange(len(points)) != 2
    tensors = points, usable, torch.from_numpy(camera_matrices([CAMERA])[:, 1]), view_table(config)
    image = draw_depths(*(tensor.to(place) for tensor in tensors), config.images.input_size)[0, 0].cpu()
    assert image.nonzero().tolist() == [[0, 71], [20, 10]]
    assert image[image > 0].tolist() == pytest.approx([3, 9])
