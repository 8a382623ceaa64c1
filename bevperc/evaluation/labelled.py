"""Results against the labels in a user's own recordings."""

import logging

from bevperc.errors import DatasetError
from bevperc.evaluation.scores import AveragePrecision, Figures, MapIou
from bevperc.results.reading import Results, require_same
from bevperc.sensors.needs import Needs
from bevperc.sources.recording import Recordings
from bevperc.sources.records import read_map, to_boxes
from bevperc.sources.selection import Selection

logger = logging.getLogger(__name__)


def score_recordings(results: Results, selection: Selection) -> Figures:
    """Over the frames that have labels. An empty list of them means that nothing is there."""
    source = selection.source
    assert isinstance(source, Recordings)
    wanted = {scene.name: [str(frame.id) for frame in scene.frames()] for scene in selection.scenes(Needs())}
    require_same("scenes", results.scenes(), results.path, wanted, source.root)
    classes = results.classes(results.scenes()[0])
    precision, overlap, figures = AveragePrecision(classes), MapIou(), {}
    unknown: set[str] = set()
    for log in (log for log in source.logs.values() if log.name in wanted):
        require_same("frames", results.ids(log.name), results.path, wanted[log.name], log.folder)
        labelled = {frame_id: line for _, frame_id, line in log.lines() if not line.sweep}
        for line in results.lines(log.name):
            truth, found = labelled[line.id], results.result(log.name, line, classes)
            if truth.timestamp != line.timestamp:
                raise DatasetError(f"{results.path} is of other data: {log.name}'s frame {line.id} has another time.")
            if found.boxes is not None and truth.labels is not None:
                unknown |= {box.name for box in truth.labels} - set(classes)
                precision.add(found.boxes, to_boxes(truth.labels, classes))
                figures["detection"] = precision.figures
            if found.map and truth.map:
                overlap.add(found.map, read_map(log.folder / truth.map))
                figures["map"] = overlap.figures
    if unknown:
        logger.warning("The model has no class %s, so those labels were left out.", ", ".join(sorted(unknown)))
    if not figures:
        raise DatasetError(f"No frame of {source.root} has `labels` or a `map` of the kind that the results hold.")
    return {task: total() for task, total in figures.items()}
