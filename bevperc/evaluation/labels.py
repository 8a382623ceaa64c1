"""A user's own labels, from a recording or from a bag, paired with the frames of a run."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bevperc.errors import DatasetError
from bevperc.frame import Axes
from bevperc.result import Map
from bevperc.results.reading import Results, require_same
from bevperc.results.scene import ResultLine
from bevperc.ros import messages, topics
from bevperc.ros.messages import Message, frame_of
from bevperc.sensors.needs import Needs
from bevperc.sensors.rotations import rigid_transform
from bevperc.sensors.transforms import TransformTree
from bevperc.sources.bag import Bags
from bevperc.sources.bag_contents import BagContents
from bevperc.sources.recording import Recordings
from bevperc.sources.records import Box, read_map
from bevperc.sources.selection import Selection

SAME_TIME = 1e-3  # Seconds.
LABEL_TOPIC = re.compile(r"label|truth|annot|(^|[/_])gt($|[/_])", re.IGNORECASE)


class Labels(NamedTuple):
    """One frame's. No boxes at all means that it has not been labelled; an empty list, that nothing is there."""

    timestamp: float
    axes: Axes
    boxes: Sequence[Box] | None
    map: Map | None = None


def labelled_frames(results: Results, selection: Selection) -> Iterator[tuple[str, ResultLine, Labels]]:
    """With the name of each one's scene in the results. A lone scene may have another name there."""
    source, scenes = selection.source, results.scenes()
    if isinstance(source, Bags):
        wanted: dict[str, list[str]] = {
            name: [] for name in source.names() if selection.limit is None or name in scenes
        }
    else:
        wanted = {scene.name: [str(frame.id) for frame in scene.frames()] for scene in selection.scenes(Needs())}
    is_lone = len(scenes) == len(wanted) == 1
    if not is_lone:
        require_same("scenes", scenes, results.path, wanted, source.root)
    for name, ids in wanted.items():
        scene = scenes[0] if is_lone else name
        if isinstance(source, Recordings):
            yield from _of_recording(results, scene, source, name, ids)
        else:
            assert isinstance(source, Bags)
            every = sorted(bag_labels(source, name), key=lambda labels: labels.timestamp)
            yield from ((scene, line, own) for line in results.lines(scene) if (own := at(every, line.timestamp)))


def at(every: Sequence[Labels], timestamp: float) -> Labels | None:
    """`every` is in the order of time."""
    index = bisect_left(every, timestamp - SAME_TIME, key=lambda labels: labels.timestamp)
    return every[index] if index < len(every) and every[index].timestamp <= timestamp + SAME_TIME else None


def _of_recording(
    results: Results, scene: str, source: Recordings, name: str, ids: Sequence[str]
) -> Iterator[tuple[str, ResultLine, Labels]]:
    """Frames pair by their order, since a bag of the same drive has other ids. Their times must agree."""
    log, our_ids = source.logs[name], results.ids(scene)
    if len(our_ids) != len(ids):
        require_same("frames", our_ids, results.path, ids, log.folder)
    lines, axes = {frame_id: line for _, frame_id, line in log.lines() if not line.sweep}, log.rig().axes
    for line, frame_id in zip(results.lines(scene), ids, strict=True):
        if abs((truth := lines[frame_id]).timestamp - line.timestamp) > SAME_TIME:
            raise DatasetError(f"{results.path} is of other data: {scene}'s frame {line.id} has another time.")
        grid = read_map(log.folder / truth.map) if truth.map and line.map else None
        yield scene, line, Labels(truth.timestamp, axes, truth.labels, grid)


def bag_labels(source: Bags, name: str) -> Iterator[Labels]:
    """From a Detection3DArray topic: the rig's, or the one that is named like labels."""
    contents, rig = BagContents.read(source.files[name]), source.rig
    found = sorted(topic for topic, kind in contents.kinds.items() if kind == messages.DETECTIONS)
    chosen = [topic for topic in found if (topic == rig.labels if rig.labels else LABEL_TOPIC.search(topic))]
    if len(chosen) != 1 or contents.topics[chosen[0]].serialization != messages.CDR:
        raise DatasetError(
            f"In a --rig file, give `labels`: the topic of ROS 2's {messages.DETECTIONS} that holds {name}'s labels. "
            f"It has: {', '.join(found) or 'none'}."
        )
    tree = TransformTree(frame_of(rig.vehicle), None, 0)
    for topic, content in contents.latched:
        if (kind := contents.kinds[topic]) in topics.TRANSFORMS:
            for parent, child, placement, _ in messages.transforms_in(messages.decode(content, kind)):
                tree.add(parent, child, placement)
    for _, content in contents.messages(chosen):
        message = messages.decode(content, messages.DETECTIONS)
        if (mount := tree.mount(frame := frame_of(message.header.frame_id), 0)) is None:
            raise DatasetError(f"{chosen[0]} is in {frame!r}, which no static transform joins to {tree.vehicle}.")
        boxes = [_box(each, mount) for each in message.detections if each.results]
        yield Labels(messages.seconds_of(message.header), "vehicle", boxes)


def _box(detection: Message, mount: np.ndarray) -> Box:
    pose, size = detection.bbox.center, detection.bbox.size
    placed = mount @ rigid_transform(*messages.placement_of(pose.orientation, pose.position))
    name = max(detection.results, key=lambda each: each.hypothesis.score).hypothesis.class_id
    shape = {
        "center": placed[:3, 3].tolist(),
        "size": (size.x, size.y, size.z),
        "yaw": math.atan2(placed[1, 0], placed[0, 0]),
    }
    return Box.model_validate({"class": name, "track_id": detection.id or None} | shape)
