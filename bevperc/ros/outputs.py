"""A result as ROS messages."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bevperc.config import ModelConfig
from bevperc.result import Boxes, Result
from bevperc.ros import messages
from bevperc.ros.messages import Message, message_class
from bevperc.viewing.content import THRESHOLD, shown_boxes

CUBE, TEXT = 1, 9  # Kinds of marker.
ADD, DELETE_ALL = 0, 3
BOX_OPACITY, TEXT_HEIGHT = 0.5, 0.6
NO_COVARIANCE = np.zeros(36)


class Output(NamedTuple):
    topic: str  # Below the node's name.
    kind: str
    make: Callable[[Message, Result], Message]  # From a header and a result.


def outputs_of(config: ModelConfig, threshold: float = THRESHOLD) -> Iterator[Output]:
    """The boxes come first, since a planner waits for them."""
    if classes := config.classes:
        yield Output(
            "detections", messages.DETECTIONS, lambda header, result: detections(header, result.boxes, classes)
        )
        yield Output("markers", messages.MARKERS, partial(_markers, classes, threshold))
    taken: set[str] = set()
    for index, name in enumerate(config.map_grid.classes if config.map_grid else ()):
        token = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")  # A topic's name allows little else.
        if not token[:1].isalpha() or token in taken:
            token = f"class_{index}"
        taken.add(token)
        yield Output(f"map/{token}", messages.GRID, partial(_grid, index))


def detections(header: Message, boxes: Boxes | None, classes: Sequence[str]) -> Message:
    assert boxes is not None
    detection, box, guess, placed_guess = (
        message_class(f"vision_msgs/{name}")
        for name in ("Detection3D", "BoundingBox3D", "ObjectHypothesis", "ObjectHypothesisWithPose")
    )
    uncertain, vector = message_class("geometry_msgs/PoseWithCovariance"), message_class("geometry_msgs/Vector3")
    ids = [""] * len(boxes) if boxes.track_ids is None else list(map(str, boxes.track_ids.tolist()))
    rows = zip(_poses(boxes), boxes.sizes.tolist(), boxes.labels.tolist(), boxes.scores.tolist(), ids, strict=True)
    found = [
        detection(
            header,
            [placed_guess(guess(classes[label], score), uncertain(pose, NO_COVARIANCE))],
            box(pose, vector(*size)),
            track,
        )
        for pose, size, label, score, track in rows
    ]
    return message_class(messages.DETECTIONS)(header, found)


def _markers(classes: Sequence[str], threshold: float, header: Message, result: Result) -> Message:
    """A cube and a caption for each box that a picture would show, in place of the last frame's."""
    shown = shown_boxes(result.boxes, classes, threshold)
    assert shown
    vector, colour = message_class("geometry_msgs/Vector3"), message_class("std_msgs/ColorRGBA")
    empty = np.empty(0, np.uint8)
    marker = partial(
        message_class("visualization_msgs/Marker"),
        header=header,
        lifetime=message_class("builtin_interfaces/Duration")(0, 0),
        frame_locked=False,
        **{name: [] for name in ("points", "colors", "uv_coordinates")},
        texture_resource="",
        texture=message_class(messages.COMPRESSED_IMAGE)(header, "", empty),
        mesh_resource="",
        mesh_file=message_class("visualization_msgs/MeshFile")("", empty),
        mesh_use_embedded_materials=False,
    )
    letters, white = vector(TEXT_HEIGHT, TEXT_HEIGHT, TEXT_HEIGHT), colour(1.0, 1.0, 1.0, 1.0)
    found = [marker(ns="", id=0, type=CUBE, action=DELETE_ALL, pose=_pose(), scale=letters, color=white, text="")]
    rows = zip(_poses(shown.boxes), shown.boxes.sizes.tolist(), shown.colors, shown.captions, strict=True)
    for index, (pose, size, rgb, caption) in enumerate(rows):
        tint, at = colour(*(part / 255 for part in rgb), BOX_OPACITY), pose.position
        above = _pose((at.x, at.y, at.z + (size[2] + TEXT_HEIGHT) / 2))
        found += [
            marker(ns="boxes", id=index, type=CUBE, action=ADD, pose=pose, scale=vector(*size), color=tint, text=""),
            marker(
                ns="captions", id=index, type=TEXT, action=ADD, pose=above, scale=letters, color=white, text=caption
            ),
        ]
    return message_class(messages.MARKERS)(found)


def _grid(index: int, header: Message, result: Result) -> Message:
    """Its rows run along x, and its values are per cent."""
    grid = result.map
    assert grid
    percent = (grid.probabilities[index].T.clip(0, 1) * 100).round().astype(np.int8)
    info = message_class("nav_msgs/MapMetaData")(
        header.stamp, grid.cell, *percent.shape[::-1], _pose((*grid.corner, 0))
    )
    return message_class(messages.GRID)(header, info, percent.ravel())


def _poses(boxes: Boxes) -> list[Message]:
    halves = np.column_stack([np.sin(boxes.yaws / 2), np.cos(boxes.yaws / 2)]).tolist()
    return [_pose(center, (0, 0, *half)) for center, half in zip(boxes.centers.tolist(), halves, strict=True)]


def _pose(position: Sequence[float] = (0, 0, 0), quaternion: Sequence[float] = (0, 0, 0, 1)) -> Message:
    point, turn = message_class("geometry_msgs/Point"), message_class("geometry_msgs/Quaternion")
    return message_class("geometry_msgs/Pose")(point(*position), turn(*quaternion))
