"""A generated drive as a labelled recording, in the format of a user's own logs."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import yaml
from PIL import Image
from pydantic_core import to_json

from bevperc.config import PointConfig
from bevperc.demo.world import CLASSES
from bevperc.errors import DatasetError
from bevperc.files import replacing_folder
from bevperc.frame import Frame
from bevperc.result import Result
from bevperc.sources.recording import FRAMES, RIG
from bevperc.sources.records import box_records, write_arrays
from bevperc.sources.rig import FORMAT_VERSION

HEADING = b"# A synthetic drive. `bevperc demo` replaces this whole folder.\n"


def write_recording(folder: Path, drive: Sequence[tuple[Frame, Result]]) -> None:
    if folder.exists() and not _is_the_demos_own(folder, list(drive[0][0].cameras)):
        raise DatasetError(f"{folder} is not the demo's own, so it was left alone. Choose another --out.")
    with replacing_folder(folder) as new, (new / FRAMES).open("wb") as lines:
        cameras = {
            name: {key: np.asarray(getattr(camera, key)).tolist() for key in ("intrinsics", "extrinsics")}
            for name, camera in drive[0][0].cameras.items()
        }
        rig = {"format_version": FORMAT_VERSION, "cameras": cameras, "lidar": {"columns": list(PointConfig().columns)}}
        (new / RIG).write_bytes(HEADING + yaml.safe_dump(rig, sort_keys=False, default_flow_style=None).encode())
        for name in (*cameras, "points"):
            (new / name).mkdir()
        for index, (frame, truth) in enumerate(drive):
            assert frame.points is not None and truth.boxes is not None and truth.map
            images = {name: f"{name}/{index:04}.png" for name in cameras}
            for name, camera in frame.cameras.items():
                assert camera
                Image.fromarray(camera.image).save(new / images[name], compress_level=1)
            np.save(new / (points := f"points/{index:04}.npy"), frame.points)
            write_arrays(new / (grid := f"maps/{index:04}.npz"), vars(truth.map))
            line = {"timestamp": frame.timestamp, "pose": np.asarray(frame.pose).tolist(), "images": images}
            line |= {"points": points, "labels": box_records(truth.boxes, CLASSES), "map": grid}
            lines.write(to_json(line) + b"\n")


def _is_the_demos_own(folder: Path, cameras: list[str]) -> bool:
    ours = re.compile(rf"{RIG}|{FRAMES}|({'|'.join(cameras)}|points|maps)(/\d{{4}}\.(png|npy|npz))?")
    has_heading = (folder / RIG).is_file() and (folder / RIG).read_bytes().startswith(HEADING)
    return has_heading and all(ours.fullmatch(path.relative_to(folder).as_posix()) for path in folder.rglob("*"))
