"""Finding a model's sensors among a bag's or a vehicle's topics."""

import json
import re
from collections.abc import Mapping, Sequence

from bevperc.errors import DatasetError
from bevperc.ros import messages
from bevperc.ros.rig import RosCamera, RosLidar, RosRig
from bevperc.sensors.needs import Needs

IMAGES = (messages.IMAGE, messages.COMPRESSED_IMAGE)
TRANSFORMS = (messages.TRANSFORMS, messages.OLD_TRANSFORMS)
# Words in the name of a cloud that was made from other clouds or from images. Joining it would count points twice.
DERIVED = re.compile(
    r"filter|concat|merged|fused|combined|crop|downsampl|voxel|ground|obstacle|deskew|undistort|rectif|regist|depth|map"
)
PACKETS = re.compile(r"packet|(velodyne|pandar|rslidar|robosense)\w*scan", re.IGNORECASE)
MAX_LISTED = 40

Kinds = Mapping[str, str]  # Each topic's message type.


class MissingTopicError(DatasetError):
    """On a vehicle, it may yet appear."""


class AmbiguousTopicsError(DatasetError):
    """Only a rig file can settle it."""


def find_sensors(rig: RosRig, needs: Needs, kinds: Kinds) -> RosRig:
    """The rig with every topic filled in, and with only the cameras that the model reads."""
    if unknown := [name for name in rig.cameras if needs.cameras and name not in needs.cameras]:
        raise DatasetError(f"The rig has a camera {unknown[0]}, and the model's are {', '.join(needs.cameras)}.")
    images = {name: _image_topics(name, rig.cameras.get(name), kinds) for name in needs.cameras}
    clouds = [lidar.topic for lidar in rig.lidars] if rig.lidars is not None else _of_kind(kinds, messages.CLOUD)
    missing = [f"No image topic has {name} as a part of its path." for name, found in images.items() if not found]
    unclear = [f"{name} could be {' or '.join(found)}." for name, found in images.items() if len(found) > 1]
    if needs.cloud and not clouds:
        missing.append(f"There is no PointCloud2 topic, and the model reads points.{_why_no_cloud(kinds)}")
    elif (
        needs.cloud and rig.lidars is None and len(clouds) > 1 and any(DERIVED.search(each.lower()) for each in clouds)
    ):
        unclear.append(f"Of {' and '.join(clouds)}, one seems to be made from another sensor's.")
    if missing or unclear:
        error = AmbiguousTopicsError if unclear else MissingTopicError
        raise error(explain([*missing, *unclear], kinds, images, clouds))

    lidars = [RosLidar(topic=topic) for topic in clouds] if rig.lidars is None else rig.lidars
    for lidar in lidars:
        _require(lidar.topic, kinds, (messages.CLOUD,))
    if rig.odometry:
        _require(rig.odometry, kinds, (messages.ODOMETRY,))
    cameras = {name: _with_info(rig.cameras.get(name, RosCamera()), found[0], kinds) for name, found in images.items()}
    return rig.model_copy(update={"cameras": cameras, "lidars": lidars if needs.cloud else lidars[:1]})


def transform_topics(kinds: Kinds) -> list[str]:
    """/tf and /tf_static, or those of a namespace if they are the only ones."""
    found = _of_kind(kinds, *TRANSFORMS)
    return [topic for topic in found if topic.strip("/") in ("tf", "tf_static")] or found


def is_static(topic: str) -> bool:
    return topic.endswith("tf_static")


def odometry_topics(rig: RosRig, kinds: Kinds) -> list[str]:
    """The rig's, or else the only one. Without the rig, it counts only while tf does not place the vehicle."""
    found = [rig.odometry] if rig.odometry else _of_kind(kinds, messages.ODOMETRY)
    return found if len(found) == 1 else []


def explain(problems: Sequence[str], kinds: Kinds, images: Mapping[str, Sequence[str]], clouds: Sequence[str]) -> str:
    """With the topics that there are, and a rig file to start from. Its comments hold the other candidates."""
    lines = [*problems, "The topics are:" if kinds else "There are no topics with messages."]
    lines += [f"  {topic} ({kind})" for topic, kind in sorted(kinds.items())[:MAX_LISTED]]
    if not (clouds or (images and _of_kind(kinds, *IMAGES))):
        return "\n".join(lines)
    lines += ["Say which are the sensors, by editing this file and giving it to --rig:", ""]
    lines += ["cameras:"] if images else []
    for name, found in images.items():
        first, *others = found or ["/its/image/topic"]
        lines.append(
            f"  {json.dumps(name)}: {{topic: {json.dumps(first)}}}" + (f"  # Or {', '.join(others)}" if others else "")
        )
    chosen = [topic for topic in clouds if not DERIVED.search(topic.lower())] or clouds[:1]
    lines += ["lidars:"] if clouds else []
    lines += [f"  {'' if topic in chosen else '# '}- {{topic: {json.dumps(topic)}}}" for topic in clouds]
    return "\n".join(lines)


def _of_kind(kinds: Kinds, *wanted: str) -> list[str]:
    return sorted(topic for topic, kind in kinds.items() if kind in wanted)


def _require(topic: str, kinds: Kinds, wanted: Sequence[str]) -> None:
    if kinds.get(topic) not in wanted:
        found = f"is a {kinds[topic]}" if topic in kinds else "has no messages"
        others = ", ".join(_of_kind(kinds, *wanted)) or "none"
        raise MissingTopicError(f"The rig's {topic} {found}; expected a {' or '.join(wanted)}. There are: {others}.")


def _image_topics(name: str, camera: RosCamera | None, kinds: Kinds) -> list[str]:
    if camera and camera.topic:
        _require(camera.topic, kinds, IMAGES)
        return [camera.topic]
    return [topic for topic in _of_kind(kinds, *IMAGES) if name.lower() in topic.lower().split("/")]


def _with_info(camera: RosCamera, topic: str, kinds: Kinds) -> RosCamera:
    """A compressed topic lies one level below the CameraInfo. A camera may also be a topic with its info below it."""
    info = camera.info
    if info:
        _require(info, kinds, (messages.CAMERA_INFO,))
    elif camera.intrinsics is None:
        parent = topic.rpartition("/")[0]
        places = topic, parent, *([parent.rpartition("/")[0]] if kinds[topic] == messages.COMPRESSED_IMAGE else [])
        infos = _of_kind(kinds, messages.CAMERA_INFO)
        beside = next(filter(None, ([each for each in infos if each.rpartition("/")[0] == at] for at in places)), [])
        if len(beside) != 1:
            raise (AmbiguousTopicsError if beside else MissingTopicError)(
                f"{topic} has {' and '.join(beside) or 'no CameraInfo'} beside it. In a --rig file, give its camera "
                f"the `info` topic, or `intrinsics`. The CameraInfo topics are: {', '.join(infos) or 'none'}."
            )
        info = beside[0]
    is_rectified = bool(re.search(r"(?<![a-z])rect", topic.lower())) if camera.rectified is None else camera.rectified
    return camera.model_copy(update={"topic": topic, "info": info, "rectified": is_rectified})


def _why_no_cloud(kinds: Kinds) -> str:
    if packets := [topic for topic, kind in kinds.items() if PACKETS.search(kind)]:
        return f" The LiDAR's driver must first decode the raw packets in {' and '.join(packets)}."
    if livox := [topic for topic, kind in kinds.items() if kind.endswith("/CustomMsg")]:
        return f" {livox[0]} is in Livox's own format. Its driver gives PointCloud2 with `xfer_format: 0`."
    return ""
