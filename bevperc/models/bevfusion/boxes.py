"""From a head's proposals to the public convention, whichever code base trained it."""

from collections.abc import Mapping, Sequence

import numpy as np

from bevperc.models.bevfusion import nms
from bevperc.models.bevfusion.config import BevFusionConfig
from bevperc.models.bevfusion.head_config import CenterHeadConfig, NmsCluster
from bevperc.result import Boxes

BOXES_PER_CLUSTER = 83  # AWML's circle NMS keeps no more, and has no setting for it.


def finish_boxes(config: BevFusionConfig, results: Mapping[str, np.ndarray]) -> Boxes:
    head, convention = config.detection, config.convention
    assert head
    columns = results["boxes"]
    raw_centers, sizes, sin, cos = columns[:, :3], columns[:, 3:6], columns[:, 6], columns[:, 7]
    lowered = raw_centers - sizes * np.array([0, 0, 0.5], np.float32)
    sin, cos = {"ccw_from_x": (sin, cos), "cw_from_x": (-sin, cos), "cw_from_minus_y": (-cos, -sin)}[convention.yaw]
    boxes = Boxes(
        centers=lowered if convention.origin == "top" else raw_centers,
        sizes=sizes[:, [1, 0, 2]] if convention.sizes == "wlh" else sizes,
        yaws=np.arctan2(sin, cos),
        velocities=columns[:, 8:] if head.velocity else None,
        scores=results["scores"],
        labels=results["labels"],
    )

    # Whatever the labels meant, this is the point that each head's training code tests.
    tested = raw_centers if isinstance(head, CenterHeadConfig) else lowered
    lowest, highest = np.array(head.box_range.spans).T
    kept = np.flatnonzero(((tested >= lowest) & (tested <= highest)).all(1))
    if head.score_threshold:
        kept = kept[boxes.scores[kept] > head.score_threshold]
    if isinstance(head, CenterHeadConfig):
        kept = _suppress_by_task(head, boxes, kept)
    kept = kept[np.argsort(-boxes.scores[kept], kind="stable")]
    if not isinstance(head, CenterHeadConfig) and head.nms_clusters is not None:
        kept = kept[_survives_clusters(head.nms_clusters, config.classes, boxes[kept])]
    return boxes[kept]


def _survives_clusters(clusters: Sequence[NmsCluster], classes: Sequence[str], boxes: Boxes) -> np.ndarray:
    survives = np.zeros(len(boxes), bool)
    for cluster in clusters:
        rows = np.flatnonzero(np.isin(boxes.labels, [classes.index(name) for name in cluster.classes]))
        if cluster.squared_distance > 0:
            clashes = nms.squared_distances(boxes.centers[rows, :2]) <= cluster.squared_distance
            rows = rows[nms.suppress(clashes, BOXES_PER_CLUSTER)]
        survives[rows] = True
    return survives


def _suppress_by_task(head: CenterHeadConfig, boxes: Boxes, candidates: np.ndarray) -> np.ndarray:
    kept, first_label = [], 0
    for index, task in enumerate(head.tasks):
        rows = candidates[(candidates // head.proposals == index) & (boxes.scores[candidates] >= task.score_threshold)]
        own = boxes[rows]
        if task.nms_squared_distance is not None:
            clashes = nms.squared_distances(own.centers[:, :2]) <= task.nms_squared_distance
        else:
            scales = np.array(task.scales)[own.labels - first_label]
            clashes = nms.overlaps(own.centers[:, :2], own.sizes[:, :2] * scales[:, None], own.yaws) > head.nms_overlap
        kept.append(rows[nms.suppress(clashes, head.boxes_per_task)])
        first_label += len(task.classes)
    return np.concatenate(kept)
