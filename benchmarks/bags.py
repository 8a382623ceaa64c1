"""Times reading a full-size drive from an MCAP, with no engine: six 1600x900 cameras and ten sweeps of a real scan."""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bevperc.datasets import Bag, NuScenes
from bevperc.demo import bag
from bevperc.models.loading import load_config
from bevperc.ros import messages
from bevperc.ros.messages import Message
from bevperc.ros.writing import writing_mcap
from bevperc.sensors.axes import model_to_vehicle
from bevperc.sensors.needs import Needs

CONFIG = load_config("bevfusion-det")
PERIOD = 50_000_000  # Nanoseconds between scans, and between images.


def drive(shared: Path, frames: int, *, compressed: bool) -> Iterator[tuple[str, int, Message]]:
    dataset, to_vehicle = NuScenes(shared / "data/nuscenes"), model_to_vehicle(CONFIG.reference)
    sample = dataset.scene(dataset.scene_names()[0], Needs(CONFIG.cameras)).samples[0]
    shots = {name: (shot.read(None), np.fromfile(shot.file, np.uint8)) for name, shot in sample.cameras.items() if shot}
    cloud = np.fromfile(shared / "data/clouds/ten-sweeps.f16", np.float16).reshape(-1, 5)
    mounts = {name: to_vehicle @ camera.extrinsics for name, (camera, _) in shots.items()}
    yield "/tf_static", 0, bag.transforms(0, "base_link", mounts | {"lidar": to_vehicle})
    for now in range(0, frames * PERIOD, PERIOD):
        pose = np.eye(4)
        pose[0, 3] = 10 * now / messages.NANOSECONDS
        yield "/tf", now, bag.transforms(now, "odom", {"base_link": pose})
        yield "/points", now, bag.cloud(messages.make_header(now, "lidar"), cloud[cloud[:, 4] == 0, :4])
        for index, (name, (camera, jpeg)) in enumerate(shots.items()):
            header = messages.make_header(fired := now + index * PERIOD // 12, name)
            packed = messages.message_class(messages.COMPRESSED_IMAGE)(header, "jpeg", jpeg)
            yield f"/{name}/camera_info", fired, bag.camera_info(header, camera)
            yield f"/{name}/image", fired, packed if compressed else bag.image(header, camera.image)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, default=Path("../shared"), help="holds data/")
    parser.add_argument("--frames", type=int, default=40)
    options = parser.parse_args()
    for compressed in (True, False):
        with tempfile.TemporaryDirectory() as scratch:
            with writing_mcap(file := Path(scratch, "drive.mcap")) as write:
                for entry in drive(options.shared, options.frames, compressed=compressed):
                    write(*entry)
            start = time.perf_counter()
            count = sum(1 for _ in Bag(file).frames(CONFIG))
            milliseconds = 1e3 * (time.perf_counter() - start) / count
            print(
                f"{'JPEG' if compressed else 'raw'}: {milliseconds:.0f} ms a frame, {file.stat().st_size / 1e6:.0f} MB"
            )


if __name__ == "__main__":
    main()
