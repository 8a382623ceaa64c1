"""Plays a bag to `bevperc ros` with rclpy, and prints as JSON what a subscriber got, and when.

DDS looks for peers by multicast, so run it in a network namespace. The bag is played three times: a frame at a
time, then again with one topic silent for a while, and then all at once, faster than the node can follow.
"""

import argparse
import json
import math
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import rclpy
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.serialization import deserialize_message

from bevperc.ros import messages
from bevperc.ros.node import ros_class
from bevperc.sources.bag_contents import BagContents

STARTUP_SECONDS, FRAME_SECONDS = 120.0, 10.0
SILENT_FRAMES = range(2, 6)

Batch = list[tuple[str, bytes]]


class Player:
    def __init__(self, contents: BagContents) -> None:
        self.node = rclpy.create_node("player")
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self.publishers = {
            topic: self.node.create_publisher(ros_class(kind), topic, latched if "static" in topic else 100)
            for topic, kind in contents.kinds.items()
            if kind != messages.DETECTIONS
        }
        self.received: dict[str, list[tuple[float, bytes]]] = {}
        self.kinds: dict[str, str] = {}

    def listen(self) -> None:
        """To all that the node publishes."""
        for topic, (kind, *_) in self.node.get_publisher_names_and_types_by_node("bevperc", "/"):
            if topic.startswith(("/bevperc/", "/diagnostics")):
                self.received[topic], self.kinds[topic] = [], kind
                self.node.create_subscription(ros_class(kind), topic, partial(self._note, topic), 100, raw=True)

    def play(self, batch: Batch) -> float:
        """Returns when the last message left."""
        for topic, content in batch:
            self.publishers[topic].publish(content)
        return time.perf_counter()

    def wait(self, seconds: float, until: Callable[[], object] = lambda: False) -> bool:
        deadline = time.monotonic() + seconds
        while not until() and time.monotonic() < deadline:
            rclpy.spin_once(self.node, timeout_sec=0.02)
        return bool(until())

    def take(self, topic: str) -> list[Any]:
        """Decoded by ROS itself."""
        taken, self.received[topic] = self.received[topic], []
        return [deserialize_message(content, ros_class(self.kinds[topic])) for _, content in taken]

    def _note(self, topic: str, content: bytes) -> None:
        self.received[topic].append((time.perf_counter(), content))


def frames_of(contents: BagContents, topics: list[str]) -> list[Batch]:
    """A frame of the demo's bag ends with its cloud."""
    batches: list[Batch] = [[]]
    for topic, content in contents.messages(topics):
        batches[-1].append((topic, content))
        if contents.kinds[topic] == messages.CLOUD:
            batches.append([])
    return batches[:-1]


def lap(player: Player, batches: list[Batch], silent: str | None = None) -> list[float]:
    """Each frame waits for its boxes, unless a sensor is silent. Returns the milliseconds that those took."""
    times, boxes = [], player.received["/bevperc/detections"]
    for index, batch in enumerate(batches):
        is_whole, before = silent is None or index not in SILENT_FRAMES, len(boxes)
        player.play([(topic, content) for topic, content in batch[:-1] if is_whole or topic != silent])
        player.wait(0.02)  # Sensors fire in turn, so the last one finds the node at rest.
        sent = player.play(batch[-1:] if is_whole or batch[-1][0] != silent else [])
        if player.wait(FRAME_SECONDS if is_whole else 0.3, lambda: len(boxes) > before):  # noqa: B023
            times.append(1e3 * (boxes[before][0] - sent))
        player.wait(0.1)
    return times


def summary(player: Player) -> dict[str, Any]:
    statuses = [each.status[0] for each in player.take("/diagnostics")]
    return {
        "frames": [
            {
                "stamp": messages.nanoseconds_of(each.header),
                "frame": each.header.frame_id,
                "boxes": list(map(row, each.detections)),
            }
            for each in player.take("/bevperc/detections")
        ],
        "diagnostics": [
            {"message": each.message} | {pair.key: float(pair.value) for pair in each.values} for each in statuses
        ],
        "others": {topic: len(player.take(topic)) for topic in list(player.received) if player.received[topic]},
    }


def row(detection: Any) -> dict[str, Any]:
    at, turn, size = detection.bbox.center.position, detection.bbox.center.orientation, detection.bbox.size
    guess = detection.results[0].hypothesis
    numbers = {"center": [at.x, at.y, at.z], "size": [size.x, size.y, size.z], "yaw": 2 * math.atan2(turn.z, turn.w)}
    return {"class": guess.class_id, "score": guess.score, "track_id": detection.id} | numbers


def drive(player: Player, batches: list[Batch], silent: str) -> dict[str, Any]:
    sensors = player.publishers.values()
    if not player.wait(STARTUP_SECONDS, lambda: all(each.get_subscription_count() for each in sensors)):
        sys.exit("The node did not subscribe.")
    player.listen()
    player.wait(1.5)
    times = lap(player, batches)
    laps = {"steady": summary(player)}
    running = [each for each in laps["steady"]["diagnostics"] if each["message"] == "Running."]
    lap(player, batches, silent)
    laps["with a gap"] = summary(player)
    player.play([message for batch in batches for message in batch])
    player.wait(2.0)
    laps["all at once"] = summary(player)
    return laps | {
        "ms": {
            "engine": statistics.median(each["engine_ms"] for each in running),
            "added to the boxes": statistics.median(a - b["engine_ms"] for a, b in zip(times, running, strict=False)),
            "added to all outputs, by its own clock": statistics.median(
                each["latency_ms"] - each["engine_ms"] for each in running
            ),
        }
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("bag", type=Path, help="the drive.mcap that `bevperc demo` leaves")
    parser.add_argument("--silent", default="/camera/left/image_raw", help="the topic that stops and returns")
    options = parser.parse_args()
    contents = BagContents.read([options.bag])
    rclpy.init()
    player = Player(contents)
    with subprocess.Popen([sys.executable, "-m", "bevperc", "ros", options.bundle], stdout=sys.stderr) as node:
        try:
            figures = drive(player, frames_of(contents, list(player.publishers)), options.silent)
        finally:
            node.send_signal(signal.SIGINT)
    print(json.dumps(figures | {"status": node.returncode}))


if __name__ == "__main__":
    main()
