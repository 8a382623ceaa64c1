"""nuScenes' own metrics, through its devkit, on any selection of its samples."""

import io
import logging
import math
from collections.abc import Sequence
from contextlib import redirect_stderr
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from bevperc.errors import DatasetError
from bevperc.evaluation.scores import Figures, MapIou
from bevperc.result import Map
from bevperc.results.reading import Results, Submission, require_same
from bevperc.sensors.needs import Needs
from bevperc.sources.nuscenes import NuScenes, NuScenesSplit
from bevperc.sources.records import read_map
from bevperc.sources.selection import Selection

logger = logging.getLogger(__name__)

ERRORS = {"trans_err": "ATE", "scale_err": "ASE", "orient_err": "AOE", "vel_err": "AVE", "attr_err": "AAE"}
TRACKING_METRICS = ("amota", "amotp", "recall", "mota", "ids")
MAP_LAYERS = {"divider": ["road_divider", "lane_divider"]}  # Any other class is the layer of its own name.


def score_nuscenes(results: Results, selection: Selection) -> Figures:
    assert isinstance(selection.source, NuScenesSplit)
    dataset = selection.source.dataset
    tokens = [str(frame.id) for scene in selection.scenes(Needs()) for frame in scene.frames()]
    submissions, maps = results.submissions(), {file.stem: file for file in results.path.glob("maps/*.npz")}
    if not (submissions or maps):
        raise DatasetError(f"{results.path} holds no detection.json, tracking.json or maps/.")
    for submitted in [*map(list, submissions.values()), *([list(maps)] if maps else [])]:
        require_same("samples", submitted, results.path, tokens, "the chosen part of nuScenes")
    if submissions and not dataset.tables.sample_annotation:
        raise DatasetError(f"{dataset.root / dataset.version} has no annotations.")

    scorers = {"detection": _detection, "tracking": _tracking}
    figures = {task: scorers[task](dataset, submission, tokens) for task, submission in submissions.items()}
    if maps and not (dataset.root / "maps/expansion").is_dir():
        problem = f"The maps cannot be scored without nuScenes' map expansion, in {dataset.root / 'maps/expansion'}."
        if not figures:
            raise DatasetError(problem)
        logger.warning("%s", problem)
    elif maps:
        overlap = MapIou()
        for token in tokens:
            overlap.add(found := read_map(maps[token]), true_map(dataset, token, found))
        figures["map"] = overlap.figures()
    return figures


def _detection(dataset: NuScenes, submission: Submission, tokens: Sequence[str]) -> Figures:
    from nuscenes.eval.common.config import config_factory
    from nuscenes.eval.detection.data_classes import DetectionBox
    from nuscenes.eval.detection.evaluate import DetectionEval

    config = config_factory("detection_cvpr_2019")
    found, truth = _filtered_boxes(dataset, submission, tokens, DetectionBox, config)
    metrics = _evaluate(DetectionEval, cfg=config, pred_boxes=found, gt_boxes=truth)
    classes = {
        name: {"AP": ap} | {short: _number(metrics["label_tp_errors"][name][key]) for key, short in ERRORS.items()}
        for name, ap in metrics["mean_dist_aps"].items()
    }
    errors = {f"m{short}": metrics["tp_errors"][key] for key, short in ERRORS.items()}
    return {"mAP": metrics["mean_ap"], "NDS": metrics["nd_score"], **errors, "classes": classes}


def _tracking(dataset: NuScenes, submission: Submission, tokens: Sequence[str]) -> Figures:
    if not find_spec("motmetrics"):
        raise DatasetError("The devkit's tracking metrics need motmetrics. Install bevperc's `nuscenes` extra.")
    from nuscenes.eval.common.config import config_factory
    from nuscenes.eval.tracking.data_classes import TrackingBox
    from nuscenes.eval.tracking.evaluate import TrackingEval
    from nuscenes.eval.tracking.loaders import create_tracks

    config = config_factory("tracking_nips_2019")
    found, truth = _filtered_boxes(dataset, submission, tokens, TrackingBox, config)
    # It adds every sample of the scenes in the split that it is told. No annotated scene is in `test`.
    tracks = {
        "tracks_pred": create_tracks(found, dataset.tables, "test", gt=False),
        "tracks_gt": create_tracks(truth, dataset.tables, "test", gt=True),
    }
    metrics = _evaluate(TrackingEval, cfg=config, **tracks, output_dir=None, render_classes=None)
    classes = {
        name: {key.upper(): _number(metrics["label_metrics"][key][name]) for key in TRACKING_METRICS}
        for name in config.class_names
    }
    return {key.upper(): _number(metrics[key]) for key in TRACKING_METRICS} | {"classes": classes}


def _filtered_boxes(dataset: NuScenes, submission: Submission, tokens: Sequence[str], kind: Any, config: Any) -> list:
    from nuscenes.eval.common import loaders
    from nuscenes.eval.common.data_classes import EvalBoxes

    if max(map(len, submission.values())) > config.max_boxes_per_sample:
        raise DatasetError(f"nuScenes allows {config.max_boxes_per_sample} boxes a sample. Run with --min-score.")
    try:
        found = EvalBoxes.deserialize({token: submission[token] for token in tokens}, kind)
    except (AssertionError, KeyError, TypeError, ValueError) as error:
        raise DatasetError(f"The devkit cannot read the submission: {error!r}") from error
    with redirect_stderr(io.StringIO()):  # Its progress bar.
        truth = loaders.load_gt_of_sample_tokens(dataset.tables, tokens, kind)
    for boxes in (found, truth):
        if boxes.all:
            loaders.filter_eval_boxes(
                dataset.tables, loaders.add_center_dist(dataset.tables, boxes), config.class_range
            )
    return [found, truth]


def _evaluate(kind: Any, **attributes: object) -> dict[str, Any]:
    """Without the evaluator's constructor, which takes only whole splits, reloads the tables and makes folders."""
    evaluator = kind.__new__(kind)
    vars(evaluator).update(attributes, verbose=False)
    return evaluator.evaluate()[0].serialize()


def _number(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def true_map(dataset: NuScenes, token: str, grid: Map) -> Map:
    """The devkit's map on the same grid, turned by the sensor's yaw alone, as in training."""
    tables, pose = dataset.tables, dataset.keyframe(token).pose
    log = tables.get("log", tables.get("scene", tables.get("sample", token)["scene_token"])["log_token"])
    yaw, (along_x, along_y) = math.atan2(pose[1, 0], pose[0, 0]), grid.probabilities.shape[1:]
    middle = complex(*grid.corner) + complex(along_x, along_y) * grid.cell / 2
    center = complex(*pose[:2, 3]) + middle * np.exp(1j * yaw)
    patch = center.real, center.imag, along_y * grid.cell, along_x * grid.cell
    city = _city(str(dataset.root), log["location"])
    layers = [MAP_LAYERS.get(name, [name]) for name in grid.classes]
    if unknown := {layer for names in layers for layer in names} - set(city.non_geometric_layers):
        raise DatasetError(f"nuScenes' map has no layer {', '.join(sorted(unknown))}.")
    masks = [city.get_map_mask(patch, math.degrees(yaw), names, (along_y, along_x)).any(0).T for names in layers]
    return Map(np.array(masks), grid.classes, grid.corner, grid.cell)


@cache
def _city(root: str, location: str) -> Any:
    from nuscenes.map_expansion.map_api import NuScenesMap

    try:
        return NuScenesMap(root, location)
    except Exception as error:  # It raises plain exceptions.
        raise DatasetError(f"The devkit cannot read the map of {location}: {error!r}") from error
