"""A scene as a recording for the Rerun viewer. It only writes a file: no viewer starts, and nothing is sent."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from bevperc.errors import ConfigError
from bevperc.files import replacing
from bevperc.frame import Camera, Frame
from bevperc.result import Map, Result
from bevperc.sensors.rotations import heading_quaternions
from bevperc.sensors.values import on_host
from bevperc.viewing.content import (
    POINT_COLOR,
    THRESHOLD,
    AddFrame,
    ShownBoxes,
    finite_points,
    map_pixels,
    shown_boxes,
)

VEHICLE = ("world", "vehicle")  # The entity whose axes are the frame's reference axes.
GROUND_PERCENTILE = 20  # Of the points' heights.

Entities = dict[tuple[str, ...], list[Any]]  # Rerun's archetypes, by their path below VEHICLE.


@contextmanager
def writing_recording(file: str | Path, classes: Sequence[str], *, threshold: float = THRESHOLD) -> Iterator[AddFrame]:
    """Yields a function that adds a scene's next frame. The `.rrd` file takes its name only if the block succeeds."""
    try:
        rr = import_module("rerun")
    except ImportError as error:
        raise ConfigError(f"Cannot import Rerun ({error}). Install bevperc's `rerun` extra.") from error
    stream = rr.RecordingStream("bevperc")
    if not stream.is_enabled():
        raise ConfigError("The environment variable RERUN turns recording off. Unset it.")
    with replacing(Path(file)) as scratch:
        try:
            stream.save(scratch)
            yield _Recorder(rr, stream, classes, threshold).add
            stream.flush()
        except RuntimeError as error:  # So Rerun reports a full disk.
            raise OSError(f"Rerun cannot write {file}: {error}") from error
        finally:
            stream.disconnect()


class _Recorder:
    def __init__(self, rr: Any, stream: Any, classes: Sequence[str], threshold: float) -> None:
        self.rr, self.stream, self.classes, self.threshold = rr, stream, classes, threshold
        self.count, self.start, self.origin = 0, 0.0, np.zeros(3)
        self.on_show: set[tuple[str, ...]] = set()
        stream.log(VEHICLE[0], rr.ViewCoordinates.RIGHT_HAND_Z_UP, static=True)

    def add(self, name: str, frame: Frame, result: Result) -> None:
        pose = on_host(frame.pose).astype(np.float64)
        if not self.count:  # Rerun's float32 cannot hold map coordinates, so the world starts where the scene does.
            self.start, self.origin = frame.timestamp, pose[:3, 3].copy()
        pose[:3, 3] -= self.origin

        entities: Entities = {(): [self._transform(pose)]}
        for camera_name, camera in frame.cameras.items():
            if camera is not None:
                entities["cameras", camera_name] = self._camera(camera)
        points, shown = finite_points(frame), shown_boxes(result.boxes, self.classes, self.threshold)
        if len(points):
            entities["points",] = [self.rr.Points3D(points, colors=POINT_COLOR)]
        if shown and len(shown.boxes):
            entities |= self._boxes(shown)
        if result.map is not None:
            entities["map",] = [self._map(result.map, _ground_height(points, shown))]

        self.stream.set_time("frame", sequence=self.count)
        self.stream.set_time("time", duration=float(frame.timestamp - self.start))
        self.stream.log("name", self.rr.TextDocument(name))
        # The viewer goes on showing whatever is not cleared.
        cleared = {path: [self.rr.Clear(recursive=False)] for path in self.on_show - entities.keys()}
        for path, archetypes in (cleared | entities).items():
            self.stream.log([*VEHICLE, *path], *archetypes, strict=True)
        self.count, self.on_show = self.count + 1, set(entities)

    def _transform(self, matrix: np.ndarray) -> Any:
        return self.rr.Transform3D(translation=matrix[:3, 3], mat3x3=matrix[:3, :3])

    def _camera(self, camera: Camera) -> list[Any]:
        image, jpeg = Image.fromarray(on_host(camera.image)), BytesIO()
        image.save(jpeg, "JPEG", quality=85)
        return [
            self._transform(on_host(camera.extrinsics)),
            self.rr.Pinhole(
                image_from_camera=on_host(camera.intrinsics), resolution=image.size, image_plane_distance=1
            ),
            self.rr.EncodedImage(contents=jpeg.getvalue(), media_type="image/jpeg"),
        ]

    def _boxes(self, shown: ShownBoxes) -> Entities:
        boxes, colors = shown.boxes, np.array(shown.colors, np.uint8)
        turns = heading_quaternions(boxes.yaws)
        cages = self.rr.Boxes3D(
            centers=boxes.centers, sizes=boxes.sizes, quaternions=turns, colors=colors, labels=shown.captions
        )
        arrows = {"headings": np.column_stack([np.cos(boxes.yaws), np.sin(boxes.yaws)]) * boxes.sizes[:, :1] / 2}
        if boxes.velocities is not None:
            arrows["velocities"] = np.where(np.isfinite(boxes.velocities), boxes.velocities, 0)
        entities: Entities = {("boxes",): [cages]}
        for name, level in arrows.items():
            vectors = np.pad(level, ((0, 0), (0, 1)))
            entities[name,] = [self.rr.Arrows3D(origins=boxes.centers, vectors=vectors, colors=colors)]
        return entities

    def _map(self, grid: Map, height: float) -> Any:
        pixels = np.rot90(map_pixels(grid))  # Rerun has x along the rows, and y up them from the last.
        rows, columns, _ = pixels.shape
        layout = self.rr.components.ImageFormat(width=columns, height=rows, color_model="RGB", channel_datatype="U8")
        return self.rr.GridMap(
            data=pixels.tobytes(), format=layout, cell_size=grid.cell, translation=(*grid.corner, height)
        )


def _ground_height(points: np.ndarray, shown: ShownBoxes | None) -> float:
    """A guess, since a map has no height of its own."""
    if len(points):
        return float(np.percentile(points[:, 2], GROUND_PERCENTILE))
    if shown and len(shown.boxes):
        return float(np.median(shown.boxes.centers[:, 2] - shown.boxes.sizes[:, 2] / 2))
    return 0.0
