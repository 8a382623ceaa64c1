"""The index tables, in both ways of building them: following the count, and at a fixed capacity as on a GPU."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from bevperc import Camera
from bevperc.generated import LOOKING_ALONG_Y
from bevperc.models.bevfusion.lift import DepthImages, PoolIndex, camera_matrices, frustum_axes
from bevperc.models.bevfusion.sites import NO_SITE, Sites, encode
from bevperc.models.bevfusion.voxels import STRIDED, SUBMANIFOLD, VoxelTables
from bevperc.models.images import projection
from bevperc_plugins import sparse_convolve, use
from tests.helpers import TINY_FUSION, fusion_config

both_ways = pytest.mark.parametrize("way", ["cpu", "reference"])
MOUNT = LOOKING_ALONG_Y + np.outer([0.03, 0.17, 0, 0], [0, 0, 0, 1])  # So that no point lies on a cell border.
CAMERA = Camera(None, np.array([[90.0, 0, 66], [0, 95, 33], [0, 0, 1]]), MOUNT)


@both_ways
@given(
    shape=st.tuples(st.integers(1, 7), st.integers(1, 7), st.integers(3, 7)),
    window=st.sampled_from([SUBMANIFOLD, *STRIDED]),
    density=st.sampled_from([0, 0.05, 0.3, 1]),
    seed=st.integers(0, 99),
)
def test_sparse_convolution_equals_dense_conv3d(way, shape, window, density, seed):
    random = torch.Generator().manual_seed(seed)
    active = torch.rand(shape, generator=random) < density
    dense = torch.randn(3, *shape, generator=random) * active
    weight, bias = torch.randn(*window.kernel, 3, 4, generator=random), torch.randn(4, generator=random)

    def conv3d(x, kernel, bias=None):
        return F.conv3d(x, kernel.permute(4, 3, 0, 1, 2), bias, window.stride, window.padding)

    reached = active if window == SUBMANIFOLD else conv3d(active[None].float(), torch.ones(*window.kernel, 1, 1)) > 0
    expected = conv3d(dense, weight, bias).relu() * reached

    keys = F.pad(encode(shape, *active.nonzero().int().T), (0, 2), value=NO_SITE)
    sites = Sites(shape, keys, active.sum().view(1).int())
    with use(way):
        outputs = sites if window == SUBMANIFOLD else sites.downsampled(window, 400)[0]
        features = F.pad(dense[:, active].T, (0, 0, 1, 2))
        rows = sparse_convolve(features, sites.neighbours(outputs, window), outputs.count, weight.flatten(0, 2), bias)
    assert outputs.count == reached.sum()
    torch.testing.assert_close(rows[outputs.dense_rows().long()].permute(3, 0, 1, 2), expected, atol=1e-4, rtol=0)


@both_ways
@given(count=st.integers(1, 200), limit=st.integers(1, 30), seed=st.integers(0, 99))
def test_voxels_are_those_of_visiting_points_in_order(way, count, limit, seed):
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

    config = fusion_config(lidar=TINY_FUSION["lidar"] | {"max_voxels": limit, "points_per_voxel": 3})
    with use(way):
        (means, sites, *_), needed = VoxelTables(config)(torch.from_numpy(points), torch.from_numpy(usable))
    np.testing.assert_allclose(means, expected, atol=1e-6)
    assert (sites.item(), needed[0].item()) == (len(voxels), len(met))


def test_each_frustum_point_lands_in_its_cell_of_an_off_centre_grid():
    config = fusion_config(cameras=["only"])
    order, ends = PoolIndex(config)(torch.from_numpy(camera_matrices(CAMERA)[:1]))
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


def test_depth_image():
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
    image = DepthImages(config)(points, usable, torch.from_numpy(camera_matrices(CAMERA)[1:]))[0, 0]
    assert image.nonzero().tolist() == [[0, 71], [20, 10]]
    assert image[image > 0].tolist() == pytest.approx([3, 9])
