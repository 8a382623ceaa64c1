"""How far two sets of results for the same frames agree: boxes by class and by range, maps, and own outputs."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bevperc.evaluation.scores import PAIRING_DISTANCE, Figures, MapIou, ground_distances, yaw_gaps
from bevperc.matching import match_greedily
from bevperc.result import Boxes, Result

RANGES = (0, 15, 30, 50, 100, np.inf)
GAPS = ("center m", "size m", "yaw rad", "velocity m/s", "score")


class Tolerance(NamedTuple):
    metres: float = 0.1
    min_score: float = 0.2
    pass_mark: float = 0.95

    @property
    def limits(self) -> np.ndarray:
        """For each of `GAPS`. They grow together."""
        return self.metres * np.array([1, 1, 1, 2, 0.5])


@dataclass
class _Tally:
    agree: int = 0
    differ: int = 0
    missing: int = 0
    extra: int = 0
    gap_sums: np.ndarray | float = 0.0

    def figures(self) -> Figures:
        pairs = self.agree + self.differ
        boxes = pairs + self.missing + self.extra
        gaps = np.divide(self.gap_sums, pairs).tolist() if pairs else [None] * len(GAPS)
        counts = {"boxes": boxes, "differ": self.differ, "missing": self.missing, "extra": self.extra}
        return {"agreement": self.agree / boxes if boxes else None} | counts | dict(zip(GAPS, gaps, strict=True))


class Agreement:
    """A box counts if it reaches `min_score` on either side, so that one on the threshold is not called missing."""

    def __init__(self, classes: Sequence[str], tolerance: Tolerance, *, may_be_raised: bool = False) -> None:
        self._classes, self._tolerance, self._may_be_raised = classes, tolerance, may_be_raised
        self._all = _Tally()
        self._by_class: dict[int, _Tally] = defaultdict(_Tally)
        self._by_range: dict[int, _Tally] = defaultdict(_Tally)
        self._partners: dict[tuple[str, int, str], str] = {}
        self._followed = self._switches = self._raised = 0

    def add(self, scene: str, ours: Boxes, theirs: Boxes, origin: np.ndarray | None) -> None:
        """`origin` is where the vehicle is, if that is known."""
        mine, other = _pair(ours, theirs)
        a, b = self._counted(ours[mine], theirs[other])
        least = self._tolerance.min_score
        for gaps, tallies in zip(self._gaps(a, b), self._tallies(b, origin), strict=True):
            agrees = bool((gaps <= self._tolerance.limits).all())
            for tally in tallies:
                tally.agree, tally.differ = tally.agree + agrees, tally.differ + (not agrees)
                tally.gap_sums += gaps
        for kind, boxes, paired in (("extra", ours, mine), ("missing", theirs, other)):
            alone = boxes[np.setdiff1d(np.flatnonzero(boxes.scores >= least), paired)]
            for tally in (tally for tallies in self._tallies(alone, origin) for tally in tallies):
                setattr(tally, kind, getattr(tally, kind) + 1)
        if a.track_ids is not None and b.track_ids is not None:
            for ids in zip(a.track_ids.tolist(), b.track_ids.tolist(), strict=True):
                self._follow(scene, ids)

    def figures(self) -> Figures:
        figures = self._all.figures()
        if self._raised:
            figures["half a height higher"] = self._raised
        if self._followed:
            figures |= {"id switches": self._switches, "id agreement": 1 - self._switches / self._followed}
        bands = [f"{low}-{high} m" if high < np.inf else f"over {low} m" for low, high in pairwise(RANGES)]
        return figures | {
            "classes": {self._classes[label]: tally.figures() for label, tally in sorted(self._by_class.items())},
            "ranges": {bands[band]: tally.figures() for band, tally in sorted(self._by_range.items())},
        }

    def strains(self, ours: Boxes, theirs: Boxes) -> np.ndarray:
        """For each pair of boxes, the largest of its gaps as a share of that gap's limit. It adds nothing."""
        mine, other = _pair(ours, theirs)
        return (self._gaps(*self._counted(ours[mine], theirs[other])) / self._tolerance.limits).max(1)

    def _counted(self, a: Boxes, b: Boxes) -> tuple[Boxes, Boxes]:
        counted = np.maximum(a.scores, b.scores) >= self._tolerance.min_score
        return a[counted], b[counted]

    def _gaps(self, a: Boxes, b: Boxes) -> np.ndarray:
        offset = b.centers - a.centers
        if self._may_be_raised:  # Some training code submits its boxes half a height too high.
            raised = np.abs(offset[:, 2] - b.sizes[:, 2] / 2) < np.abs(offset[:, 2])
            offset[raised, 2] -= b.sizes[raised, 2] / 2
            self._raised += int(raised.sum())
        ours, theirs = (np.zeros((len(x), 2)) if x.velocities is None else np.nan_to_num(x.velocities) for x in (a, b))
        lengths = [np.linalg.norm(gap, axis=1) for gap in (offset, a.sizes - b.sizes, ours - theirs)]
        return np.column_stack([*lengths[:2], yaw_gaps(a, b), lengths[2], np.abs(a.scores - b.scores)])

    def _tallies(self, boxes: Boxes, origin: np.ndarray | None) -> list[list[_Tally]]:
        tallies = [[self._all, self._by_class[label]] for label in boxes.labels.tolist()]
        if origin is not None:
            bands = np.digitize(np.linalg.norm(boxes.centers[:, :2] - origin[:2], axis=1), RANGES[1:-1])
            for own, band in zip(tallies, bands.tolist(), strict=True):
                own.append(self._by_range[band])
        return tallies

    def _follow(self, scene: str, ids: tuple[str, str]) -> None:
        """The ids' values do not matter, but neither side's track may change its partner."""
        earlier = [self._partners.get((scene, side, ids[side])) for side in (0, 1)]
        if earlier != [None, None]:
            self._followed += 1
            self._switches += earlier[0] not in (None, ids[1]) or earlier[1] not in (None, ids[0])
        self._partners[scene, 0, ids[0]], self._partners[scene, 1, ids[1]] = ids[1], ids[0]


class ResultAgreement:
    """For whichever heads the results have."""

    def __init__(self, classes: Sequence[str], tolerance: Tolerance) -> None:
        self._boxes, self._maps = Agreement(classes, tolerance), MapIou([0.5])
        self._tasks: dict[str, Callable[[], Figures]] = {}
        self._squares: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))  # Of an output's error, and of itself.

    def add(self, scene: str, ours: Result, theirs: Result) -> None:
        if ours.boxes is not None and theirs.boxes is not None:
            self._boxes.add(scene, ours.boxes, theirs.boxes, np.zeros(2))
            self._tasks["boxes"] = self._boxes.figures
        if ours.map and theirs.map:
            self._maps.add(ours.map, theirs.map)
            self._tasks["map"] = self._maps.figures
        for name, values in theirs.outputs.items():
            wide = values.astype(float)
            self._squares[name] += np.square(ours.outputs[name] - wide).sum(), np.square(wide).sum()

    def figures(self) -> Figures:
        errors = {name: float(np.sqrt(error / max(size, 1e-30))) for name, (error, size) in self._squares.items()}
        outputs = {f"output {name}": {"agreement": 1 - each, "relative error": each} for name, each in errors.items()}
        return {task: total() for task, total in self._tasks.items()} | outputs


def shares(figures: Figures) -> dict[str, float]:
    """All that is held to the pass mark, by name."""
    found = {
        f"{task} {key}": values.get(key) for task, values in figures.items() for key in ("agreement", "id agreement")
    }
    found |= {f"{name} IoU": row["IoU"] for name, row in figures.get("map", {}).get("classes", {}).items()}
    return {name: share for name, share in found.items() if share is not None}


def lowest_share(figures: Figures) -> float | None:
    return min(shares(figures).values(), default=None)


def _pair(ours: Boxes, theirs: Boxes) -> tuple[np.ndarray, np.ndarray]:
    """One to one within a class, the most alike first. Scores tell apart the boxes that crowd on one object."""
    distances = ground_distances(ours, theirs)
    possible = (distances < PAIRING_DISTANCE) & (ours.labels[:, None] == theirs.labels)
    return match_greedily(np.where(possible, distances + np.abs(ours.scores[:, None] - theirs.scores), np.inf))
