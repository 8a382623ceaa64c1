"""The ROS 2 node, on the user's own rclpy. One thread receives messages, and another runs the newest frame."""

import importlib
import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import rclpy
from rclpy.executors import ExternalShutdownException, SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from bevperc.engine import Engine
from bevperc.errors import BackendError, DatasetError, FrameError, OutputError
from bevperc.models.generated import generated_frames
from bevperc.ros import messages, topics
from bevperc.ros.diagnostics import Health
from bevperc.ros.outputs import outputs_of
from bevperc.ros.receiver import Receiver
from bevperc.ros.rig import RosRig
from bevperc.sensors.assembler import PATIENCE
from bevperc.sensors.needs import Needs
from bevperc.sensors.pending import PendingFrame
from bevperc.viewing.content import THRESHOLD

logger = logging.getLogger(__name__)

NAME = "bevperc"
LOOK_EVERY = 0.5  # Seconds between looks at the topics.
SENSOR_DEPTH, TRANSFORM_DEPTH, OUTPUT_DEPTH = 10, 200, 10  # Messages in a queue.


def run_node(engine: Engine, rig: RosRig, min_score: float, arguments: Sequence[str]) -> None:
    """Until it is interrupted. `arguments` are ROS's own."""
    rclpy.init(args=[NAME, *arguments])
    try:
        node = Node(engine, rig, min_score)
        with suppress(KeyboardInterrupt, ExternalShutdownException):
            node.spin()
    finally:
        rclpy.try_shutdown()


class Node:
    def __init__(self, engine: Engine, rig: RosRig, min_score: float) -> None:
        self._engine, self._rig, self._min_score, config = engine, rig, min_score, engine.manifest.config
        self._node = node = rclpy.create_node(NAME, start_parameter_services=False)
        self._outputs = [
            (output, node.create_publisher(ros_class(output.kind), f"~/{output.topic}", OUTPUT_DEPTH))
            for output in outputs_of(config, min_score or THRESHOLD)
        ]
        self._diagnostics = node.create_publisher(ros_class(messages.DIAGNOSTICS), "/diagnostics", OUTPUT_DEPTH)
        self._health = Health(node.get_fully_qualified_name(), f"{engine.backend} on {engine.device}")
        self._kinds: dict[str, str] = {}  # Of every topic that has had a publisher.
        self._receiver: Receiver | None = None
        self._subscriptions: dict[tuple[str, bool], Any] = {}  # By topic, and by whether it is latched.
        self._changed = threading.Condition()
        self._newest: tuple[PendingFrame, int, float] | None = None  # With its stamp, and when it became ready.
        self._stopping, self._failure = False, list[BaseException]()
        self._stream = engine.stream()
        self._warm_up()

    def spin(self) -> None:
        executor, worker = SingleThreadedExecutor(), threading.Thread(target=self._work, name="bevperc-frames")
        executor.add_node(self._node)
        self._node.create_timer(LOOK_EVERY, self._look)
        worker.start()
        try:
            while not self._failure:
                executor.spin_once()
            raise self._failure[0]
        except Exception:
            if rclpy.ok():  # A signal shuts ROS down under whatever call is in progress.
                raise
        finally:
            with self._changed:
                self._stopping = True
                self._changed.notify()
            worker.join()

    def _warm_up(self) -> None:
        """The first frame is slow, and so is the first message of each type."""
        result = self._engine.stream().run(
            replace(next(generated_frames(self._engine.manifest.config, 1)), axes="model")
        )
        for output, _ in self._outputs:
            messages.encode(output.make(messages.make_header(0, ""), result))

    def _look(self) -> None:
        """Sensors may start in any order, and after the node."""
        listed = self._node.get_topic_names_and_types()
        kinds = {topic: types[0] for topic, types in listed if self._node.count_publishers(topic)}
        if kinds.keys() - self._kinds.keys():
            self._kinds = self._kinds | kinds
            self._connect()
        if self._health.is_idle:
            self._report()

    def _connect(self) -> None:
        """Once it is running, only more of the vehicle's own sensors or transforms make it start afresh."""
        needs, running = Needs.of(self._engine.manifest.config), self._receiver
        scene = f"{len(self._kinds)} topics"  # A new name each time, so that the stream forgets its history.
        try:
            receiver = Receiver(self._rig, needs, self._kinds, PATIENCE, live=True, scene=scene)
        except DatasetError as error:
            if running is None and not isinstance(error, topics.MissingTopicError):
                raise
            self._health.note_problem(f"{'Carrying on as before' if running else 'Waiting'}. {error}")
            return
        if running and receiver.handlers.keys() == running.handlers.keys():
            return
        for topic, latched in list(self._subscriptions):
            if latched or topic not in receiver.handlers:  # Subscribing again brings the latched messages again.
                self._node.destroy_subscription(self._subscriptions.pop((topic, latched)))
        self._receiver = receiver
        for topic in receiver.handlers:
            self._subscribe(topic)
        logger.info("Listening to %s", ", ".join(receiver.handlers))

    def _subscribe(self, topic: str) -> None:
        """It asks for reliability if every publisher offers it. Large images are easily lost without."""
        offers = [each.qos_profile for each in self._node.get_publishers_info_by_topic(topic)]
        kind = self._kinds[topic]
        is_reliable = bool(offers) and all(offer.reliability == ReliabilityPolicy.RELIABLE for offer in offers)
        # What may be sent only once is also asked for as latched, which a volatile publisher would not answer.
        may_be_latched = topics.is_static(topic) or (
            kind == messages.CAMERA_INFO
            and any(offer.durability == DurabilityPolicy.TRANSIENT_LOCAL for offer in offers)
        )
        for latched in {False, may_be_latched}:
            quality = QoSProfile(
                depth=TRANSFORM_DEPTH if kind in (messages.TRANSFORMS, messages.ODOMETRY) else SENSOR_DEPTH,
                reliability=ReliabilityPolicy.RELIABLE if is_reliable or latched else ReliabilityPolicy.BEST_EFFORT,
                durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
            )
            if (topic, latched) not in self._subscriptions:
                receive = partial(self._receive, topic)
                self._subscriptions[topic, latched] = self._node.create_subscription(
                    ros_class(kind), topic, receive, quality, raw=True
                )

    def _receive(self, topic: str, content: bytes) -> None:
        receiver = self._receiver
        if receiver is None or topic not in receiver.handlers:
            return
        try:
            receiver.receive(topic, content)
        except topics.AmbiguousTopicsError:
            if not self._health.frames:
                raise
        except DatasetError as error:
            self._health.note_problem(str(error))
        if ready := receiver.assembler.pending():
            timestamp = ready[-1].frame.timestamp
            stamp = receiver.stamps.get(timestamp, round(timestamp * messages.NANOSECONDS))
            with self._changed:
                self._health.dropped += len(ready) - (self._newest is None)
                self._newest = ready[-1], stamp, time.perf_counter()
                self._changed.notify()

    def _work(self) -> None:
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._newest or self._stopping)
                    newest, self._newest = self._newest, None
                if self._stopping or newest is None:
                    return
                self._run(*newest)
                self._report()
        except BaseException as error:  # The other thread ends the program with it.
            self._failure.append(error)

    def _run(self, pending: PendingFrame, stamp: int, ready_at: float) -> None:
        try:
            frame, start = pending.build(), time.perf_counter()
            result, engine_seconds = self._stream.run(frame), time.perf_counter() - start
        except (DatasetError, FrameError, OutputError) as error:
            self._health.note_problem(f"A frame was refused. {error}")
            return
        if result.boxes is not None and self._min_score:
            result = replace(result, boxes=result.boxes[result.boxes.scores >= self._min_score])
        header = messages.make_header(stamp, messages.frame_of(self._rig.vehicle))
        for output, publisher in self._outputs:
            if output.kind == messages.DETECTIONS or publisher.get_subscription_count():
                publisher.publish(messages.encode(output.make(header, result)))
        self._health.note_frame(time.perf_counter() - ready_at, engine_seconds, result.warnings)

    def _report(self) -> None:
        header = messages.make_header(self._node.get_clock().now().nanoseconds, "")
        self._diagnostics.publish(messages.encode(self._health.report(header)))


def ros_class(kind: str) -> Any:
    """rclpy needs it only to name the type. The bytes are ours."""
    package, _, name = kind.split("/")
    try:
        return getattr(importlib.import_module(f"{package}.msg"), name)
    except (ImportError, AttributeError) as error:
        raise BackendError(f"This ROS lacks {kind} ({error}). Install its package {package}.") from error
