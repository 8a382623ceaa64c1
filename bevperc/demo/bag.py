"""A generated drive as the MCAP that a ROS 2 vehicle would have recorded, with its labels."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from mcap.reader import NonSeekingReader

from bevperc.config.model import Reference
from bevperc.demo.world import CLASSES, SENSOR_HEIGHT
from bevperc.errors import DatasetError
from bevperc.files import replacing
from bevperc.frame import Camera, Frame
from bevperc.result import Result
from bevperc.ros import messages
from bevperc.ros.messages import Message, make_header, message_class
from bevperc.ros.outputs import detections
from bevperc.ros.writing import to_nanoseconds, writing_mcap
from bevperc.sensors.assembler import VEHICLE
from bevperc.sensors.axes import model_to_vehicle, moved_result
from bevperc.sensors.geometry import inverse
from bevperc.sensors.transforms import Placement

LIBRARY = "bevperc demo"  # In its header, by which a later demo knows that it may replace the file.
TO_VEHICLE = model_to_vehicle(Reference(z=SENSOR_HEIGHT, yaw=-90))
LIDAR_MOUNT = model_to_vehicle(Reference(z=SENSOR_HEIGHT))
FLOAT32 = 7  # In a PointField.


def check_replaceable(file: Path) -> None:
    with suppress(Exception), file.open("rb") as stream:
        if NonSeekingReader(stream).get_header().library == LIBRARY:
            return
    if file.exists():
        raise DatasetError(f"{file} is not the demo's own, so it was left alone. Choose another --out.")


def write_bag(file: Path, drive: Iterable[tuple[Frame, Result]]) -> None:
    with replacing(file) as scratch, writing_mcap(scratch, LIBRARY) as write:
        for topic, nanoseconds, message in drive_messages(drive):
            write(topic, nanoseconds, message)


def drive_messages(drive: Iterable[tuple[Frame, Result]]) -> Iterator[tuple[str, int, Message]]:
    for index, (frame, truth) in enumerate(drive):
        now, cameras = to_nanoseconds(frame.timestamp), {name: each for name, each in frame.cameras.items() if each}
        if index == 0:
            mounts = {f"{name}_optical": TO_VEHICLE @ camera.extrinsics for name, camera in cameras.items()}
            yield "/tf_static", now, transforms(now, VEHICLE, mounts | {"lidar": LIDAR_MOUNT})
        yield "/tf", now, transforms(now, "odom", {VEHICLE: frame.pose @ inverse(TO_VEHICLE)})
        for name, camera in cameras.items():
            header = make_header(now, f"{name}_optical")
            yield f"/camera/{name}/camera_info", now, camera_info(header, camera)
            yield f"/camera/{name}/image_raw", now, image(header, camera.image)
        points = np.array(frame.points)[:, :4]
        points[:, :3] = points[:, :3] @ TO_VEHICLE[:3, :3].T
        yield "/lidar/points", now, cloud(make_header(now, "lidar"), points)
        yield "/labels", now, detections(make_header(now, VEHICLE), moved_result(truth, TO_VEHICLE).boxes, CLASSES)


def transforms(nanoseconds: int, parent: str, children: Mapping[str, np.ndarray]) -> Message:
    stamped, transform, vector, quaternion = (
        message_class(f"geometry_msgs/{name}") for name in ("TransformStamped", "Transform", "Vector3", "Quaternion")
    )
    placements = {child: Placement.of(matrix) for child, matrix in children.items()}
    return message_class(messages.TRANSFORMS)(
        [
            stamped(make_header(nanoseconds, parent), child, transform(vector(*position), quaternion(*turn)))
            for child, (turn, position) in placements.items()
        ]
    )


def camera_info(header: Message, camera: Camera) -> Message:
    matrix, whole = np.array(camera.intrinsics), message_class("sensor_msgs/RegionOfInterest")(0, 0, 0, 0, False)
    calibration = np.zeros(5), matrix.ravel(), np.eye(3).ravel(), (matrix @ np.eye(3, 4)).ravel()
    return message_class(messages.CAMERA_INFO)(header, *camera.image.shape[:2], "plumb_bob", *calibration, 0, 0, whole)


def image(header: Message, pixels: np.ndarray) -> Message:
    height, width, _ = pixels.shape
    return message_class(messages.IMAGE)(header, height, width, "rgb8", 0, 3 * width, pixels.ravel())


def cloud(header: Message, points: np.ndarray) -> Message:
    names, step = ("x", "y", "z", "intensity"), 16
    fields = [message_class("sensor_msgs/PointField")(name, 4 * index, FLOAT32, 1) for index, name in enumerate(names)]
    content = points.astype("<f4", order="C").view(np.uint8).ravel()
    return message_class(messages.CLOUD)(header, 1, len(points), fields, False, step, len(content), content, True)
