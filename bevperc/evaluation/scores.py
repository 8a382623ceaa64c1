"""Average precision and intersection over union, gathered frame by frame. They need no devkit."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bevperc.errors import DatasetError
from bevperc.matching import match_greedily
from bevperc.result import Boxes, Map

Figures = dict[str, Any]

DISTANCES = (0.5, 1.0, 2.0, 4.0)  # Metres on the ground, within which a box finds a label.
PAIRING_DISTANCE = 2.0  # Metres. Further apart, two boxes are not of one object.
MIN_RECALL = MIN_PRECISION = 0.1
MAP_THRESHOLDS = (0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65)


def mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def ground_distances(a: Boxes, b: Boxes) -> np.ndarray:
    return np.linalg.norm(a.centers[:, None, :2] - b.centers[None, :, :2], axis=2)


def yaw_gaps(a: Boxes, b: Boxes) -> np.ndarray:
    """Row by row, from 0 to pi."""
    return np.abs((a.yaws - b.yaws + np.pi) % (2 * np.pi) - np.pi)


class AveragePrecision:
    """As nuScenes defines AP, but with no range limits."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._labels = np.zeros(len(classes), int)
        self._rows: dict[int, list[np.ndarray]] = defaultdict(list)  # A box's score, and a hit for each distance.

    def add(self, found: Boxes, truth: Boxes) -> None:
        self._labels += np.bincount(truth.labels, minlength=len(self._classes))
        found = found[np.argsort(-found.scores, kind="stable")]
        for label in np.unique(found.labels).tolist():
            own = found[found.labels == label]
            gaps = ground_distances(own, truth[truth.labels == label])
            self._rows[label].append(np.column_stack([own.scores, *(_hits(gaps, limit) for limit in DISTANCES)]))

    def figures(self) -> Figures:
        """A class with no labels has no AP, and does not count in the means."""
        columns = [f"AP {limit:g} m" for limit in DISTANCES]
        classes: Figures = {}
        for label, (name, labels) in enumerate(zip(self._classes, self._labels.tolist(), strict=True)):
            rows = np.concatenate([np.empty((0, 1 + len(DISTANCES))), *self._rows[label]])
            hits = rows[np.argsort(-rows[:, 0], kind="stable"), 1:].T
            values = [_average_precision(each, labels) if labels else None for each in hits]
            classes[name] = {"labels": labels, "AP": mean(values)} | dict(zip(columns, values, strict=True))
        means = {f"m{key}": mean(row[key] for row in classes.values()) for key in ("AP", *columns)}
        return means | {"classes": classes}


def _hits(gaps: np.ndarray, limit: float) -> np.ndarray:
    """Going down the boxes, each takes the nearest label that is still free."""
    rows, _ = match_greedily(np.where(gaps < limit, gaps, np.inf), row_by_row=True)
    return np.bincount(rows, minlength=len(gaps))


def _average_precision(hits: np.ndarray, labels: int) -> float:
    if not len(hits):
        return 0.0
    found = hits.cumsum()
    curve = np.interp(np.linspace(0, 1, 101), found / labels, found / np.arange(1, len(hits) + 1), right=0)
    return float((curve[round(100 * MIN_RECALL) + 1 :] - MIN_PRECISION).clip(min=0).mean() / (1 - MIN_PRECISION))


class MapIou:
    """Each class's IoU over all frames, at its best threshold, as the papers report it."""

    def __init__(self, thresholds: Sequence[float] = MAP_THRESHOLDS) -> None:
        self._thresholds = np.array(thresholds, np.float32)
        self._counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((2, len(thresholds)), np.int64))

    def add(self, found: Map, truth: Map) -> None:
        """For the classes that both have."""
        ours, theirs = ((*grid.probabilities.shape[1:], *grid.corner, grid.cell) for grid in (found, truth))
        if not np.allclose(ours, theirs):
            raise DatasetError(f"The maps' cells, corner and cell size differ: {ours} and {theirs}.")
        if not (shared := [name for name in found.classes if name in truth.classes]):
            raise DatasetError(f"The maps have no class in common: {found.classes} and {truth.classes}.")
        for name in shared:
            marked = found.probabilities[found.classes.index(name)].ravel() >= self._thresholds[:, None]
            wanted = truth.probabilities[truth.classes.index(name)].ravel() >= 0.5
            self._counts[name] += [np.count_nonzero(cells, axis=1) for cells in (marked & wanted, marked | wanted)]

    def figures(self) -> Figures:
        classes = {
            name: {"IoU": float((both / either).max()) if either.all() else None}
            for name, (both, either) in self._counts.items()
        }
        return {"mIoU": mean(row["IoU"] for row in classes.values()), "classes": classes}
