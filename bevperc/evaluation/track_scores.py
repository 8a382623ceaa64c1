"""How well track ids follow labelled objects: CLEAR MOT's accuracy, and the identity F1."""

from collections import Counter

import numpy as np
from scipy.optimize import linear_sum_assignment

from bevperc.evaluation.scores import PAIRING_DISTANCE, Figures, ground_distances
from bevperc.result import Boxes

NEVER = 1e6  # The cost of a pair that is not allowed. The solver takes no infinity.


class TrackScores:
    """Only confirmed boxes count. Ids are compared within a scene."""

    def __init__(self) -> None:
        self._counts = Counter[str]()
        self._partners: dict[tuple[str, object], object] = {}  # The track that each object last had.
        self._overlaps: dict[
            str, Counter[tuple[object, object]]
        ] = {}  # Frames in which an object and a track are near.

    def add(self, scene: str, found: Boxes, truth: Boxes) -> None:
        found = found if found.confirmed is None else found[found.confirmed]
        assert found.track_ids is not None and truth.track_ids is not None
        objects, tracks, gaps = truth.track_ids.tolist(), found.track_ids.tolist(), ground_distances(truth, found)
        is_near = (gaps < PAIRING_DISTANCE) & (truth.labels[:, None] == found.labels)
        overlaps = self._overlaps.setdefault(scene, Counter())
        costs = np.where(is_near, gaps, NEVER)
        for row, column in np.argwhere(is_near).tolist():
            overlaps[objects[row], tracks[column]] += 1
            if self._partners.get((scene, objects[row])) == tracks[column]:
                costs[row, column] -= 2 * NEVER  # An object keeps its track for as long as that stays near.
        pairs = [
            (row, column) for row, column in zip(*linear_sum_assignment(costs), strict=True) if is_near[row, column]
        ]
        for row, column in pairs:
            if (partner := self._partners.get((scene, objects[row]))) is not None:
                self._counts["followed"] += 1
                self._counts["id switches"] += partner != tracks[column]
            self._partners[scene, objects[row]] = tracks[column]
        self._counts.update(labels=len(truth), boxes=len(found), pairs=len(pairs))

    def figures(self) -> Figures:
        labels, boxes, pairs, followed, switches = (
            self._counts[key] for key in ("labels", "boxes", "pairs", "followed", "id switches")
        )
        misses, false = labels - pairs, boxes - pairs
        identified = sum(map(_best_overlap, self._overlaps.values()))
        return {
            "MOTA": 1 - (misses + false + switches) / labels if labels else None,
            "IDF1": 2 * identified / (labels + boxes) if labels else None,
            "ids kept": 1 - switches / followed if followed else None,
            "id switches": switches,
            "misses": misses,
            "false boxes": false,
        }


def _best_overlap(overlaps: Counter[tuple[object, object]]) -> int:
    """The most frames that objects can share with tracks, if each has one track for good."""
    rows, columns = ({key: index for index, key in enumerate({pair[side] for pair in overlaps})} for side in (0, 1))
    frames = np.zeros((len(rows), len(columns)), np.int32)
    for (label, track), count in overlaps.items():
        frames[rows[label], columns[track]] = count
    return int(frames[linear_sum_assignment(frames, maximize=True)].sum())
