"""Writes a bag with ROS 1's own library, from JSON lines. It runs on the system's Python."""

import importlib
import json
import os
import sys

import genpy
import rosbag

file, compression, power_loss = sys.argv[1:]
with rosbag.Bag(file, "w", compression) as bag:
    for line in sys.stdin:
        topic, time, kind, content = json.loads(line)
        package, _, name = kind.split("/")
        message = getattr(importlib.import_module(f"{package}.msg"), name)().deserialize(bytes.fromhex(content))
        bag.write(topic, message, genpy.Time(*divmod(time, 10**9)))
    if power_loss == "True":
        os._exit(0)
