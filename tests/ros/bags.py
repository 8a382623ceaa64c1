"""Drives as lists of (topic, log time, message), and the files that people record them in."""

import json
import os
import shutil
import subprocess
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from rosbags import rosbag1, rosbag2

from bevperc.demo import drive
from bevperc.demo.bag import TO_VEHICLE, drive_messages, image, transforms
from bevperc.demo.cameras import photograph
from bevperc.demo.world import World
from bevperc.ros import messages
from bevperc.ros.writing import writing_mcap
from bevperc.sensors.geometry import inverse
from tests.helpers import ROOT

SYSTEM_PYTHON = "/usr/bin/python3"


@cache
def _demo_messages(frames):
    return tuple(drive_messages(drive(0, frames)))


def demo_messages(frames=8):
    return list(_demo_messages(frames))


def restamped(message, nanoseconds, frame=None):
    return replace(message, header=messages.make_header(nanoseconds, frame or message.header.frame_id))


def shifted(logged, nanoseconds):
    def shift(message):
        if hasattr(message, "transforms"):
            return replace(message, transforms=list(map(shift, message.transforms)))
        return restamped(message, messages.nanoseconds_of(message.header) + nanoseconds)

    return [(topic, time + nanoseconds, shift(message)) for topic, time, message in logged]


def with_skewed_cameras(logged, offsets):
    """Each camera really fires that many milliseconds from the scan, and odometry comes at 50 Hz."""
    world, changed = World(np.random.default_rng(0)), []
    for topic, time, message in logged:
        if topic.endswith("image_raw"):
            time += offsets[name := topic.split("/")[2]] * 10**6
            header = messages.make_header(time, message.header.frame_id)
            message = image(header, photograph(world.at(time / 1e9))[name].image)
        if topic != "/tf":
            changed.append((topic, time, message))
    for time in range(-53 * 10**6, changed[-1][1] + 10**8, 20 * 10**6):
        changed.append(
            ("/tf", time, transforms(time, "odom", {"base_link": world.at(time / 1e9).pose @ inverse(TO_VEHICLE)}))
        )
    return sorted(changed, key=lambda entry: entry[1])


def write_mcap(file, logged):
    with writing_mcap(file) as write:
        for entry in logged:
            write(*entry)
    return file


def write_rosbag2(folder, logged, storage="SQLITE3", compression=None):
    writer = rosbag2.Writer(folder, version=8, storage_plugin=rosbag2.StoragePlugin[storage])
    if compression:
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    with writer:
        _write(writer, logged, messages.type_store(), messages.encode)
    return folder


def write_ros1(file, logged, compression=None):
    writer = rosbag1.Writer(file)
    if compression:
        writer.set_compression(rosbag1.Writer.CompressionFormat[compression])
    with writer:
        _write(writer, _for_ros1(logged), messages.type_store(messages.ROS1), _as_ros1)
    return file


def write_with_real_ros1(file, logged, compression="none", *, power_loss=False):
    """Debian's python3-rosbag does the writing."""
    if not shutil.which(SYSTEM_PYTHON) or subprocess.run([SYSTEM_PYTHON, "-c", "import rosbag, tf2_msgs"]).returncode:
        if os.environ.get("CI"):
            pytest.fail("CI must have python3-rosbag")
        pytest.skip("needs Debian's python3-rosbag, python3-sensor-msgs and python3-tf2-msgs")
    lines = [
        json.dumps([topic, time, each.__msgtype__, _as_ros1(each).hex()]) for topic, time, each in _for_ros1(logged)
    ]
    command = [SYSTEM_PYTHON, ROOT / "tests/programs/write_ros1_bag.py", file, compression, str(power_loss)]
    subprocess.run(command, input="\n".join(lines), text=True, check=True)
    return file


def _for_ros1(logged):
    return [entry for entry in logged if entry[0] != "/labels"]


def _as_ros1(message):
    return messages.type_store().cdr_to_ros1(messages.encode(message), message.__msgtype__)


def _write(writer, logged, store, serialize):
    connections = {}
    for topic, time, message in logged:
        if topic not in connections:
            connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=store)
        writer.write(connections[topic], time, serialize(message))
