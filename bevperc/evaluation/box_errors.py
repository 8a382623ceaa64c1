"""How far off the boxes are that found a label, in nuScenes' four measures."""

from collections.abc import Sequence

import numpy as np

from bevperc.evaluation.scores import PAIRING_DISTANCE, Figures, ground_distances, mean, yaw_gaps
from bevperc.matching import match_greedily
from bevperc.result import Boxes

ERRORS = ("position m", "size 1-IoU", "yaw rad", "velocity m/s")


class BoxErrors:
    """Plain means over the boxes that score `min_score`. The devkit instead averages over levels of recall."""

    def __init__(self, classes: Sequence[str], min_score: float) -> None:
        self._classes, self._min_score = classes, min_score
        self._sums, self._counts = np.zeros((2, len(classes), len(ERRORS)))

    def add(self, found: Boxes, truth: Boxes) -> None:
        found = found[np.argsort(-found.scores, kind="stable")[: np.count_nonzero(found.scores >= self._min_score)]]
        gaps = ground_distances(found, truth)
        possible = (gaps < PAIRING_DISTANCE) & (found.labels[:, None] == truth.labels)
        rows, columns = match_greedily(np.where(possible, gaps, np.inf), row_by_row=True)
        a, b = found[rows], truth[columns]
        shared = np.minimum(a.sizes, b.sizes).prod(1)
        speeds = np.full(len(rows), np.nan)
        if a.velocities is not None and b.velocities is not None:
            speeds = np.linalg.norm(a.velocities - b.velocities, axis=1)
        sizes = 1 - shared / (a.sizes.prod(1) + b.sizes.prod(1) - shared).clip(min=1e-12)
        errors = np.column_stack([gaps[rows, columns], sizes, yaw_gaps(a, b), speeds])
        np.add.at(self._sums, a.labels, np.nan_to_num(errors))
        np.add.at(self._counts, a.labels, ~np.isnan(errors))

    def figures(self) -> Figures:
        classes = {
            name: {"pairs": int(counts[0])}
            | {key: total / count if count else None for key, total, count in zip(ERRORS, sums, counts, strict=True)}
            for name, sums, counts in zip(self._classes, self._sums.tolist(), self._counts.tolist(), strict=True)
        }
        return {key: mean(row[key] for row in classes.values()) for key in ERRORS} | {"classes": classes}
