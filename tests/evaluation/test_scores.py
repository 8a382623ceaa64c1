import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bevperc import Boxes, Map
from bevperc.errors import DatasetError
from bevperc.evaluation.agreement import Agreement, Tolerance
from bevperc.evaluation.scores import DISTANCES, AveragePrecision, MapIou

CLASSES = ["car", "bus"]


def boxes(xs, scores=None, labels=None, ids=None):
    count = len(xs)
    scores, labels = np.ones(count) if scores is None else scores, [0] * count if labels is None else labels
    return Boxes(
        np.outer(xs, [1, 0, 0]), np.ones((count, 3)), np.zeros(count), None, np.array(scores), np.array(labels, int),
        None if ids is None else np.array(ids),
    )  # fmt: skip


@given(seed=st.integers(0, 999))
def test_ap_equals_the_devkits(seed):
    algo = pytest.importorskip("nuscenes.eval.detection.algo")
    from nuscenes.eval.common.data_classes import EvalBoxes
    from nuscenes.eval.common.utils import center_distance
    from nuscenes.eval.detection.data_classes import DetectionBox

    random, precision, theirs = np.random.default_rng(seed), AveragePrecision(CLASSES), (EvalBoxes(), EvalBoxes())
    for token in "abc":
        truth, found = (boxes(random.uniform(0, 20, n), random.random(n)) for n in random.integers([1, 0], 8))
        precision.add(found, truth)
        for side, own in zip(theirs, (truth, found), strict=True):
            rows = zip(own.centers, own.scores.tolist(), strict=True)
            side.add_boxes(token, [DetectionBox(token, c, (1, 1, 1), (1, 0, 0, 0), detection_score=s) for c, s in rows])
    figures = precision.figures()
    expected = [algo.calc_ap(algo.accumulate(*theirs, "car", center_distance, d), 0.1, 0.1) for d in DISTANCES]
    assert [figures[f"mAP {distance:g} m"] for distance in DISTANCES] == pytest.approx(expected)
    assert figures["classes"]["bus"]["AP"] is None


def test_iou_is_over_all_frames_at_the_best_threshold():
    def grid(*cells, corner=(0, 0)):
        return Map(np.array([[cells]], np.float32), ("road",), corner, 1)

    overlap = MapIou()
    overlap.add(grid(0.9, 0.4, 0.1), grid(1, 1, 0))
    overlap.add(grid(0.9, 0.9, 0.36), grid(1, 0, 0))
    assert overlap.figures()["mIoU"] == 3 / 4
    with pytest.raises(DatasetError, match="differ"):
        overlap.add(grid(1, 1, 1), grid(1, 1, 1, corner=(0, 5)))


def test_differences_by_class_and_range():
    agreement = Agreement(CLASSES, Tolerance(0.1, 0.3, 0.95))
    ours = boxes([5.05, 20.5, 40, 60, 70], [0.9, 0.9, 0.29, 0.9, 0.1], [0, 0, 1, 0, 0])
    agreement.add("s", ours, boxes([5, 20, 40, 60], [0.9, 0.9, 0.31, 0.9], [0, 0, 1, 1]), np.zeros(2))
    figures = agreement.figures()
    assert [figures[key] for key in ("agreement", "boxes", "differ", "missing", "extra")] == [0.4, 5, 1, 1, 1]
    assert [row["agreement"] for row in figures["classes"].values()] == [1 / 3, 1 / 2]
    assert [row["center m"] for row in figures["ranges"].values()] == pytest.approx([0.05, 0.5, 0, None])


@pytest.mark.parametrize(
    ("scene", "ids", "switches"), [("s", [7, 8], 0), ("s", [8, 7], 2), ("s", [7, 9], 1), ("t", [8, 7], 0)]
)
def test_id_switches(scene, ids, switches):
    agreement = Agreement(CLASSES, Tolerance(0.1, 0.3, 0.95))
    for name, ours in (("s", [7, 8]), ("s", [7, 8]), (scene, ids)):
        agreement.add(name, boxes([0, 9], ids=ours), boxes([0, 9], ids=[1, 2]), None)
    assert agreement.figures()["id switches"] == switches
