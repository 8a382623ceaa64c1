import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from bevperc.models.bevfusion import nms
from bevperc.models.bevfusion.boxes import finish_boxes
from bevperc.models.bevfusion.segmentation import GridTransform
from tests.helpers import TINY_ALTERNATIVE, fusion_config


def proposals(rows, scores, labels):
    return {"boxes": np.array(rows, np.float32), "scores": np.array(scores, np.float32), "labels": np.array(labels)}


@pytest.mark.parametrize(
    ("lineage", "height", "sizes", "angle"),
    [("mit", 1.75, [2, 5, 1.5], -0.4 - np.pi / 2), ("mmdet3d", 1, [5, 2, 1.5], 0.4)],
)
def test_both_lineages_give_one_convention(lineage, height, sizes, angle):
    box = [3, 4, height, *sizes, np.sin(angle), np.cos(angle), 6, 7]
    boxes = finish_boxes(fusion_config(lineage=lineage), proposals([box, [31, *box[1:]]], [0.5, 0.9], [1, 1]))
    found = np.column_stack([boxes.centers, boxes.sizes, boxes.yaws, boxes.velocities])
    np.testing.assert_allclose(found, [[3, 4, 1, 5, 2, 1.5, 0.4, 6, 7]], atol=1e-6)


def test_center_head_suppresses_within_a_task():
    config = fusion_config(TINY_ALTERNATIVE, detection=TINY_ALTERNATIVE["detection"] | {"proposals": 4})
    # Cars clash within 2 m. The two bicycles are as far apart as the two pedestrians, who count as larger.
    xs, labels = [0, 2, 2.1, 9, 0, 1, 10, 11], [0, 0, 0, 0, 1, 1, 2, 2]
    rows = [[x, 0, 0, 1, 1, 1, 0, 1, 0, 0] for x in xs]
    boxes = finish_boxes(config, proposals(rows, [0.8, 0.7, 0.6, 0.09, 0.9, 0.5, 0.4, 0.3], labels))
    assert boxes.scores.tolist() == pytest.approx([0.9, 0.8, 0.6, 0.5, 0.4])


rectangles = st.tuples(
    *[st.integers(-4, 4)] * 2, *[st.integers(1, 6)] * 2, st.sampled_from([0, 0.3, np.pi / 2, 2, np.pi])
)


@given(st.lists(rectangles, min_size=0, max_size=8))
def test_overlaps_equal_shapelys_even_with_shared_edges(boxes):
    shapely = pytest.importorskip("shapely")
    from shapely.affinity import rotate

    boxes = np.array(boxes + boxes[:1], float).reshape(-1, 5)
    shapes = [
        rotate(shapely.box(x - a / 2, y - b / 2, x + a / 2, y + b / 2), yaw, use_radians=True)
        for x, y, a, b, yaw in boxes
    ]
    shapes = [shapely.set_precision(shape, 1e-9) for shape in shapes]
    expected = np.array([[(a & b).area / (a | b).area for b in shapes] for a in shapes]).reshape(len(boxes), len(boxes))
    np.testing.assert_allclose(nms.overlaps(boxes[:, :2], boxes[:, 2:4], boxes[:, 4]), np.triu(expected, 1), atol=1e-5)


def test_the_map_is_sampled_at_its_cell_centres():
    config = fusion_config()
    bev = torch.randn(1, 3, *config.bev_shape, generator=torch.Generator().manual_seed(0))
    x, y = torch.meshgrid(torch.arange(-4.75, 11, 0.5), torch.arange(0.25, 10, 0.5), indexing="ij")
    grid = 2 * torch.stack([(y + 4) / 24, (x + 6) / 16], dim=-1)[None] - 1
    torch.testing.assert_close(GridTransform(config, config.map)(bev), F.grid_sample(bev, grid, align_corners=False))
