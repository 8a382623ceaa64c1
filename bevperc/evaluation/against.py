"""Whether two runs, or a run and a submission, gave the same answers."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from bevperc.errors import DatasetError
from bevperc.evaluation.agreement import Agreement, ResultAgreement, Tolerance, lowest_share
from bevperc.evaluation.labels import SAME_TIME
from bevperc.evaluation.scores import Figures
from bevperc.frame import Axes
from bevperc.result import Result
from bevperc.results.reading import Results, Submission, require_same, submitted_boxes
from bevperc.sources.records import to_boxes


def compare(ours: Results, theirs: Results, tolerance: Tolerance) -> Figures:
    """`passed` says whether every share reached the pass mark, and no scene failed on either side."""
    failed = {name: why for side in (theirs, ours) if side.run for name, why in side.run.failed.items()}
    if ours.run and theirs.run:
        figures = _compare_runs(ours, theirs, tolerance, failed)
    elif (run := ours if ours.run else theirs).run and not (run.path / "detection.json").exists():
        figures = _compare_by_frame_ids(ours, theirs, tolerance)
    else:
        figures = _compare_submissions(ours, theirs, tolerance)
    if (worst := lowest_share(figures)) is None:
        raise DatasetError(f"There is nothing to compare: no box scores {tolerance.min_score:g}. Lower --min-score.")
    return figures | {
        "arithmetic": [side.run and side.run.arithmetic for side in (ours, theirs)],
        "failed": sorted(failed),
        "worst": worst,
        "pass_mark": tolerance.pass_mark,
        "passed": worst >= tolerance.pass_mark and not failed,
    }


def _compare_runs(ours: Results, theirs: Results, tolerance: Tolerance, failed: Collection[str]) -> Figures:
    scenes, their_scenes = ([name for name in side.scenes() if name not in failed] for side in (ours, theirs))
    require_same("scenes", scenes, ours.path, their_scenes, theirs.path)
    if not scenes:
        raise DatasetError(f"Every scene failed in {ours.path} or in {theirs.path}: {', '.join(failed)}.")
    classes = list(dict.fromkeys(ours.classes(scenes[0]) + theirs.classes(scenes[0])))
    agreement = ResultAgreement(classes, tolerance)
    for scene in scenes:
        require_same(f"frames of {scene}", ours.ids(scene), ours.path, theirs.ids(scene), theirs.path)
        axes: Axes | None = "vehicle" if "vehicle" in (ours.summary(scene).axes, theirs.summary(scene).axes) else None
        for mine, other in zip(ours.lines(scene), theirs.lines(scene), strict=True):
            if mine.id != other.id or abs(mine.timestamp - other.timestamp) > SAME_TIME:
                raise DatasetError(f"The runs are of different data: {scene}'s frame {mine.id} has another time.")
            a, b = (
                replace(side.result(scene, line, classes, axes), outputs=side.outputs(scene, line))
                for side, line in ((ours, mine), (theirs, other))
            )
            if _heads(a) != _heads(b):
                raise DatasetError(f"{ours.path} and {theirs.path} are of models with different heads.")
            agreement.add(scene, a, b)
    return agreement.figures()


def _heads(result: Result) -> object:
    return result.boxes is None, result.map is None, {name: values.shape for name, values in result.outputs.items()}


def _compare_submissions(ours: Results, theirs: Results, tolerance: Tolerance) -> Figures:
    """A run on either side tells each sample's scene, order and position."""
    mine, other = ours.submissions(), theirs.submissions()
    if not (tasks := [task for task in mine if task in other]):
        raise DatasetError(f"{ours.path} and {theirs.path} do not both hold a detection or a tracking submission.")
    run = ours if ours.run else theirs
    scenes = run.scenes() if run.run else ()
    places = {line.id: (scene, np.array(line.pose)[:2, 3]) for scene in scenes for line in run.lines(scene)}
    figures = {}
    for task in tasks:
        require_same("samples", mine[task], ours.path, other[task], theirs.path)
        with _as_boxes_of(task, ours, theirs):
            classes = sorted(_classes(mine[task], task) | _classes(other[task], task))
            agreement = Agreement(classes, tolerance, may_be_raised=task == "detection")
            for token in places or mine[task]:
                scene, origin = places.get(token, ("", None))
                a, b = (submitted_boxes(side[task][token], task, classes) for side in (mine, other))
                agreement.add(scene, a, b, origin)
        figures[task] = agreement.figures()
    return figures


def _compare_by_frame_ids(ours: Results, theirs: Results, tolerance: Tolerance) -> Figures:
    """A run of a recording or a bag, and submissions in its world axes whose tokens are its frames' ids."""
    run, other = (ours, theirs) if ours.run else (theirs, ours)
    ids = [frame_id for scene in run.scenes() for frame_id in run.ids(scene)]
    if len(set(ids)) < len(ids):
        raise DatasetError(f"Frame ids repeat across the scenes of {run.path}. Give each frame an `id` of its own.")
    if not (submissions := other.submissions()):
        raise DatasetError(f"{other.path} holds no detection or tracking submission.")
    figures = {}
    for task, submission in submissions.items():
        require_same("samples", ids, run.path, submission, other.path)
        with _as_boxes_of(task, ours, theirs):
            classes = sorted(_classes(submission, task).union(*map(run.classes, run.scenes())))
            agreement = Agreement(classes, tolerance, may_be_raised=task == "detection")
            for scene in run.scenes():
                for line in run.lines(scene):
                    own = to_boxes(line.boxes or [], classes).transformed(line.pose)
                    own = own[own.confirmed] if task == "tracking" and own.confirmed is not None else own
                    a, b = own, submitted_boxes(submission[line.id], task, classes)
                    a, b = (a, b) if run is ours else (b, a)
                    agreement.add(scene, a, b, np.array(line.pose)[:2, 3])
        figures[task] = agreement.figures()
    return figures


def _classes(submission: Submission, task: str) -> set[str]:
    return {box[f"{task}_name"] for boxes in submission.values() for box in boxes}


@contextmanager
def _as_boxes_of(task: str, ours: Results, theirs: Results) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError) as error:
        raise DatasetError(f"A box in {ours.path} or {theirs.path} is not a {task} box ({error!r}).") from error
