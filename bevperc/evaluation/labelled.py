"""Results against a user's own labels."""

import logging
import math
from collections.abc import Callable

import numpy as np

from bevperc.errors import DatasetError
from bevperc.evaluation.box_errors import BoxErrors
from bevperc.evaluation.labels import labelled_frames
from bevperc.evaluation.scores import AveragePrecision, Figures, MapIou
from bevperc.evaluation.track_scores import TrackScores
from bevperc.result import Boxes
from bevperc.results.reading import Results
from bevperc.sources.records import to_boxes
from bevperc.sources.selection import Selection

logger = logging.getLogger(__name__)


def score_labelled(
    results: Results, selection: Selection, max_range: float = math.inf, min_score: float = 0.2
) -> Figures:
    """Over the frames that have labels, in the labels' own axes. `max_range` is in metres from their origin."""
    if not results.scenes():
        raise DatasetError(f"Every scene failed in {results.path}.")
    classes = results.classes(results.scenes()[0])
    precision, errors, tracking, overlap = (
        AveragePrecision(classes),
        BoxErrors(classes, min_score),
        TrackScores(),
        MapIou(),
    )
    figures: dict[str, Callable[[], Figures]] = {}
    unknown: set[str] = set()
    for scene, line, labels in labelled_frames(results, selection):
        result = results.result(scene, line, classes, labels.axes)
        if result.boxes is not None and labels.boxes is not None:
            unknown |= {box.name for box in labels.boxes} - set(classes)
            found, truth = (_within(boxes, max_range) for boxes in (result.boxes, to_boxes(labels.boxes, classes)))
            precision.add(found, truth)
            errors.add(found, truth)
            figures |= {"detection": precision.figures, "errors": errors.figures}
            if found.track_ids is not None and truth.track_ids is not None:
                tracking.add(scene, found, truth)
                figures |= {"tracking": tracking.figures} if len(found) and len(truth) else {}
        if result.map and labels.map:
            overlap.add(result.map, labels.map)
            figures["map"] = overlap.figures
    if unknown:
        logger.warning("The model has no class %s, so those labels were left out.", ", ".join(sorted(unknown)))
    if not figures:
        raise DatasetError(
            f"No frame of {selection.source.root} has `labels` or a `map` of the kind that the results hold."
        )
    return {task: total() for task, total in figures.items()}


def _within(boxes: Boxes, metres: float) -> Boxes:
    return boxes[np.linalg.norm(boxes.centers[:, :2], axis=1) <= metres]
