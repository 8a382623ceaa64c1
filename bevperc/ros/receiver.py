"""From messages' bytes to an assembler. A bag and the live node both come through here."""

from collections import deque
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from bevperc.errors import DamagedFileError, DatasetError, FrameError
from bevperc.ros import messages, topics
from bevperc.ros.clouds import read_cloud
from bevperc.ros.images import Lens, read_camera
from bevperc.ros.messages import Message, frame_of
from bevperc.ros.rig import RosCamera, RosLidar, RosRig, Sensor
from bevperc.sensors import values
from bevperc.sensors.assembler import Assembler
from bevperc.sensors.needs import Needs

IMAGES_HELD = 4  # While a camera's first CameraInfo has not come.
STAMPS_KEPT = 1024


class Receiver:
    """`kinds` has each topic's message type. `handlers` has the topics to read, each with what takes its messages."""

    def __init__(
        self, rig: RosRig, needs: Needs, kinds: Mapping[str, str], patience: float, *, live: bool, scene: str
    ) -> None:
        self.rig = found = topics.find_sensors(rig, needs, kinds)
        self._needs, self._kinds, self._lidars_are_guessed = needs, kinds, rig.lidars is None
        self.lidars = [lidar.topic for lidar in found.lidars or ()]
        self.assembler = Assembler(
            needs,
            self.lidars,
            patience=rig.patience or patience,
            max_skew=rig.max_skew,
            live=live,
            vehicle=frame_of(rig.vehicle),
            world=rig.world and frame_of(rig.world),
            scene=scene,
        )
        self.stamps: dict[float, int] = {}  # Recent readings' nanoseconds, which a float would round.
        self._lenses = {name: Lens.of_rig(camera) for name, camera in found.cameras.items() if not camera.info}
        self._held: dict[str, deque[Message]] = {name: deque(maxlen=IMAGES_HELD) for name in found.cameras}
        self._lidar_frames: dict[str, str] = {}
        self._odometry_child: str | None = None

        self.handlers: dict[str, list[Callable[[Message], None]]] = {}
        for topic in topics.transform_topics(kinds):
            self._listen(topic, partial(self._on_transforms, static=topics.is_static(topic)))
        for topic in topics.odometry_topics(rig, kinds):
            self._listen(topic, self._on_odometry)
        for lidar in found.lidars or ():
            self._listen(lidar.topic, partial(self._on_cloud, lidar))
        for name, camera in found.cameras.items():
            self._listen(camera.topic, partial(self._on_image, name, camera))
            self._listen(camera.info, partial(self._on_info, name, camera))

    def receive(self, topic: str, content: bytes, serialization: str = messages.CDR) -> None:
        """A `DamagedFileError` concerns this message alone. Any other `DatasetError` will come again with the next."""
        try:
            message = messages.decode(content, self._kinds[topic], serialization)
            for handle in self.handlers[topic]:
                handle(message)
        except topics.AmbiguousTopicsError:
            raise
        except DamagedFileError as error:
            raise DamagedFileError(f"{topic}: {error}.") from error
        except (DatasetError, FrameError) as error:
            raise DatasetError(f"{topic}: {str(error).removesuffix('.')}.") from error

    def _listen(self, topic: str | None, handler: Callable[[Message], None]) -> None:
        if topic:
            self.handlers.setdefault(topic, []).append(handler)

    def _on_transforms(self, message: Message, *, static: bool) -> None:
        for parent, child, placement, timestamp in messages.transforms_in(message):
            if child == self._odometry_child:
                if self.rig.odometry:
                    continue
                self._odometry_child = None
            self.assembler.add_transform(parent, child, placement, None if static else timestamp)

    def _on_odometry(self, message: Message) -> None:
        for parent, named, placement, timestamp in messages.transforms_in(message):
            child = named or self.assembler.transforms.vehicle
            if self.rig.odometry or child == self._odometry_child or self.assembler.transforms.newest_pose() is None:
                self._odometry_child = child
                self.assembler.add_transform(parent, child, placement, timestamp)

    def _on_cloud(self, lidar: RosLidar, message: Message) -> None:
        (extrinsics, frame), cloud = self._mount(lidar, message), self._needs.cloud
        owner = self._lidar_frames.setdefault(frame, lidar.topic)
        if owner != lidar.topic and self._lidars_are_guessed and frame != self.assembler.transforms.vehicle:
            problem = f"{owner} and {lidar.topic} are both in {frame}, so they seem to be of one LiDAR."
            images = {name: [str(camera.topic)] for name, camera in self.rig.cameras.items()}
            others = [topic for topic in self.lidars if topic != max(owner, lidar.topic)]
            raise topics.AmbiguousTopicsError(topics.explain([problem], self._kinds, images, others))
        scan = read_cloud(message, lidar.fields, cloud) if cloud else None
        timestamp = self._timestamp(lidar, message)
        self.assembler.add_scan(
            lidar.topic, timestamp, scan, extrinsics, parent=frame, intensity_scale=lidar.intensity_scale
        )

    def _on_info(self, name: str, camera: RosCamera, message: Message) -> None:
        self._lenses[name] = Lens.of_info(message, rectified=bool(camera.rectified))
        while self._held[name]:
            self._on_image(name, camera, self._held[name].popleft())

    def _on_image(self, name: str, camera: RosCamera, message: Message) -> None:
        if name not in self._lenses:
            self._held[name].append(message)
            return
        extrinsics, frame = self._mount(camera, message)
        shot = read_camera(message, self._lenses[name], extrinsics)
        self.assembler.add_image(name, self._timestamp(camera, message), shot, parent=frame)

    def _mount(self, sensor: Sensor, message: Message) -> tuple[np.ndarray, str]:
        """From the sensor's own axes to those of a frame, and that frame's name."""
        if sensor.extrinsics is not None:
            return values.rigid("extrinsics", sensor.extrinsics), frame_of(sensor.frame or self.rig.vehicle)
        if not (frame := frame_of(sensor.frame or message.header.frame_id)):
            raise DatasetError("Its messages have no frame_id. In a --rig file, give its `frame` or its `extrinsics`")
        return np.eye(4), frame

    def _timestamp(self, sensor: Sensor, message: Message) -> float:
        nanoseconds = messages.nanoseconds_of(message.header) + round(sensor.time_offset * messages.NANOSECONDS)
        self.stamps[timestamp := nanoseconds / messages.NANOSECONDS] = nanoseconds
        if len(self.stamps) > STAMPS_KEPT:
            del self.stamps[next(iter(self.stamps))]
        return timestamp
