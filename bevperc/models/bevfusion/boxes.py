"""From a head's proposals to the public convention, whichever code base trained it."""

from collections.abc import Mapping

import numpy as np

from bevperc.config import BevFusionConfig
from bevperc.config.heads import CenterHeadConfig
from bevperc.models.bevfusion import nms
from bevperc.result import Boxes


def finish_boxes(config: BevFusionConfig, results: Mapping[str, np.ndarray]) -> Boxes:
    head = config.detection
    assert head
    columns = results["boxes"]
    raw_centers, sizes, rotation, velocities = columns[:, :3], columns[:, 3:6], columns[:, 6:8], columns[:, 8:]
    bottoms = raw_centers - sizes * np.array([0, 0, 0.5], np.float32)
    if config.lineage == "mmdet3d":
        centers, yaws = raw_centers, np.arctan2(rotation[:, 0], rotation[:, 1])
    else:
        # MIT's training took each label's centre for its bottom, so its heads predict half a height too high.
        # Its sizes start with the width, and its angle runs clockwise from -y.
        centers, sizes, yaws = bottoms, sizes[:, [1, 0, 2]], np.arctan2(-rotation[:, 1], -rotation[:, 0])
    boxes = Boxes(centers, sizes, yaws, velocities if head.velocity else None, results["scores"], results["labels"])

    tested = raw_centers if isinstance(head, CenterHeadConfig) else bottoms
    lowest, highest = np.array(head.box_range.spans).T
    kept = np.flatnonzero(((tested >= lowest) & (tested <= highest)).all(1))
    if head.score_threshold:
        kept = kept[boxes.scores[kept] > head.score_threshold]
    if isinstance(head, CenterHeadConfig):
        kept = _suppress_by_task(head, boxes, kept)
    return boxes[kept[np.argsort(-boxes.scores[kept], kind="stable")]]


def _suppress_by_task(head: CenterHeadConfig, boxes: Boxes, candidates: np.ndarray) -> np.ndarray:
    kept, first_label = [], 0
    for index, task in enumerate(head.tasks):
        rows = candidates[(candidates // head.proposals == index) & (boxes.scores[candidates] >= task.score_threshold)]
        own = boxes[rows]
        if task.nms_squared_distance is not None:
            clashes = nms.squared_distances(own.centers[:, :2]) <= task.nms_squared_distance
        else:
            scales = np.array(task.nms_scales or [1] * len(task.classes))[own.labels - first_label]
            clashes = nms.overlaps(own.centers[:, :2], own.sizes[:, :2] * scales[:, None], own.yaws) > head.nms_overlap
        kept.append(rows[nms.suppress(clashes, head.boxes_per_task)])
        first_label += len(task.classes)
    return np.concatenate(kept)
