"""The message types that bevperc reads and writes. One decoder serves logs and the live node."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from bevperc.errors import DamagedFileError
from bevperc.sensors.transforms import Placement

IMAGE, COMPRESSED_IMAGE = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
CAMERA_INFO, CLOUD = "sensor_msgs/msg/CameraInfo", "sensor_msgs/msg/PointCloud2"
TRANSFORMS, OLD_TRANSFORMS, ODOMETRY = "tf2_msgs/msg/TFMessage", "tf/msg/tfMessage", "nav_msgs/msg/Odometry"
DETECTIONS, MARKERS = "vision_msgs/msg/Detection3DArray", "visualization_msgs/msg/MarkerArray"
GRID, DIAGNOSTICS = "nav_msgs/msg/OccupancyGrid", "diagnostic_msgs/msg/DiagnosticArray"

CDR, ROS1 = "cdr", "ros1"  # The two serializations, by their names in MCAP.
NANOSECONDS = 10**9

Message = Any  # An instance of one of the type store's classes.

# What rosbags lacks, as the fields of each type. vision_msgs has had this form since Galactic.
ADDED_TYPES: dict[str, Mapping[str, Sequence[str]]] = {
    ROS1: dict.fromkeys((TRANSFORMS, OLD_TRANSFORMS), ("geometry_msgs/TransformStamped[] transforms",)),
    CDR: {
        "vision_msgs/msg/ObjectHypothesis": ("string class_id", "float64 score"),
        "vision_msgs/msg/ObjectHypothesisWithPose": (
            "ObjectHypothesis hypothesis",
            "geometry_msgs/PoseWithCovariance pose",
        ),
        "vision_msgs/msg/BoundingBox3D": ("geometry_msgs/Pose center", "geometry_msgs/Vector3 size"),
        "vision_msgs/msg/Detection3D": (
            "std_msgs/Header header",
            "ObjectHypothesisWithPose[] results",
            "BoundingBox3D bbox",
            "string id",
        ),
        DETECTIONS: ("std_msgs/Header header", "Detection3D[] detections"),
    },
}


@cache
def type_store(serialization: str = CDR) -> Typestore:
    """The types above are the same from Humble on."""
    store = get_typestore(Stores.ROS1_NOETIC if serialization == ROS1 else Stores.ROS2_HUMBLE)
    for name, fields in ADDED_TYPES[serialization].items():
        store.register(get_types_from_msg("\n".join(fields), name))
    return store


def full_type_name(name: str) -> str:
    """ROS 1 leaves out the `msg`."""
    package, _, rest = name.partition("/")
    return f"{package}/msg/{rest}" if rest and "/" not in rest else name


def decode(content: bytes, kind: str, serialization: str = CDR) -> Message:
    """Its arrays lie in `content`, and are not copied."""
    store = type_store(serialization)
    try:
        return (store.deserialize_ros1 if serialization == ROS1 else store.deserialize_cdr)(content, kind)
    except Exception as error:  # A damaged message can fail in any way.
        raise DamagedFileError(f"A {kind} cannot be decoded ({error!r})") from error


def encode(message: Message) -> bytes:
    return bytes(type_store().serialize_cdr(message, message.__msgtype__))


@cache
def message_class(name: str) -> Any:
    return type_store().types[full_type_name(name)]


def nanoseconds_of(header: Message) -> int:
    return int(header.stamp.sec * NANOSECONDS + header.stamp.nanosec)


def seconds_of(header: Message) -> float:
    return nanoseconds_of(header) / NANOSECONDS


def frame_of(name: str) -> str:
    """ROS 1 programs often put a slash before a frame's name, which tf ignores."""
    return name.lstrip("/")


def placement_of(rotation: Message, position: Message) -> Placement:
    return Placement((rotation.x, rotation.y, rotation.z, rotation.w), (position.x, position.y, position.z))


def transforms_in(message: Message) -> Iterator[tuple[str, str, Placement, float]]:
    """The parent, child, placement and time of each in a TFMessage or an Odometry.

    Like tf, it passes over one that is not a number or not a rotation.
    """
    if message.__msgtype__ == ODOMETRY:
        stamped = [(message, placement_of(message.pose.pose.orientation, message.pose.pose.position))]
    else:
        stamped = [
            (each, placement_of(each.transform.rotation, each.transform.translation)) for each in message.transforms
        ]
    for each, placement in stamped:
        if math.isfinite(sum(placement.translation)) and abs(math.hypot(*placement.quaternion) - 1) < 0.1:
            yield frame_of(each.header.frame_id), frame_of(each.child_frame_id), placement, seconds_of(each.header)


def make_header(nanoseconds: int, frame: str) -> Message:
    stamp = message_class("builtin_interfaces/Time")(*divmod(nanoseconds, NANOSECONDS))
    return message_class("std_msgs/Header")(stamp, frame)
