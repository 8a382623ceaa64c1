"""Writes generated frames as a recording."""

import json

import numpy as np
import yaml
from PIL import Image


def write_log(folder, frames, columns=("x", "y", "z", "intensity", "age"), labels=None):
    folder.mkdir(parents=True)
    cameras = {
        name: {"intrinsics": np.asarray(camera.intrinsics).tolist(), "extrinsics": np.eye(4).tolist()}
        for name, camera in frames[0].cameras.items()
    }
    rig = {"format_version": 1, "cameras": cameras, "lidar": {"columns": list(columns)}}
    (folder / "rig.yaml").write_text(yaml.safe_dump(rig, sort_keys=False))
    lines = []
    for index, frame in enumerate(frames):
        line = {"timestamp": frame.timestamp, "pose": frame.pose.tolist(), "images": {}, "extrinsics": {}}
        for name, camera in frame.cameras.items():
            line["images"][name], line["extrinsics"][name] = f"{name} é {index}.png", camera.extrinsics.tolist()
            Image.fromarray(camera.image).save(folder / line["images"][name], compress_level=1)
        if frame.points is not None:
            line["points"] = f"{index}.bin"
            frame.points.tofile(folder / line["points"])
        lines.append(line | (labels[index] if labels else {}))
    write_lines(folder, lines)
    return folder


def write_lines(folder, lines):
    text = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)
    (folder / "frames.jsonl").write_text(text, encoding="utf-8")


def read_lines(file):
    return [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]


def edit_lines(folder, change):
    change(lines := read_lines(folder / "frames.jsonl"))
    write_lines(folder, lines)


def edit_rig(folder, change):
    change(rig := yaml.safe_load((folder / "rig.yaml").read_text()))
    (folder / "rig.yaml").write_text(yaml.safe_dump(rig))
