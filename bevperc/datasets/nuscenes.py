"""nuScenes keyframes as frames, through the devkit."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from bevperc.errors import DatasetError
from bevperc.frame import Camera, Frame
from bevperc.sweeps import SweepBuffer

CAMERAS = ("CAM_FRONT", "CAM_FRONT_RIGHT", "CAM_FRONT_LEFT", "CAM_BACK", "CAM_BACK_LEFT", "CAM_BACK_RIGHT")
REFERENCE_SENSOR = "LIDAR_TOP"
SWEEPS = 9
# Each version's splits, the default first.
SPLITS = {"v1.0-trainval": ("val", "train"), "v1.0-mini": ("mini_val", "mini_train"), "v1.0-test": ("test",)}


class Placement(NamedTuple):
    """A rigid transform as nuScenes stores it."""

    rotation: np.ndarray  # A unit quaternion: w, x, y, z.
    translation: np.ndarray

    @classmethod
    def of(cls, record: dict[str, Any]) -> "Placement":
        rotation = np.array(record["rotation"], dtype=np.float64)
        return cls(rotation / np.linalg.norm(rotation), np.array(record["translation"], dtype=np.float64))

    def matrix(self) -> np.ndarray:
        w, x, y, z = self.rotation
        cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
        matrix = np.eye(4)
        matrix[:3, :3] += 2 * w * cross + 2 * cross @ cross
        matrix[:3, 3] = self.translation
        return matrix


@dataclass(frozen=True)
class Sample:
    """A keyframe's place and time, without its sensor data."""

    token: str
    scene: str
    timestamp: float
    reference_to_ego: Placement
    ego_to_world: Placement

    @property
    def pose(self) -> np.ndarray:
        return self.ego_to_world.matrix() @ self.reference_to_ego.matrix()


class NuScenes:
    """A dataroot. With no `version`, it is the first of trainval, mini and test that is there."""

    def __init__(self, root: str | Path, version: str | None = None) -> None:
        self.root = Path(root)
        present = sorted(tables.parent.name for tables in self.root.glob("*/sample.json"))
        self.version = version or next((name for name in [*SPLITS, *present] if name in present), "v1.0-trainval")
        if self.version not in present:
            found = f"It has {', '.join(present)}." if present else "Give the folder that holds samples/."
            raise DatasetError(f"{self.root} has no nuScenes tables for {self.version}. {found}")
        try:
            from nuscenes import NuScenes as Devkit
        except ImportError as error:
            raise DatasetError(f"Cannot import the devkit ({error}). Install bevperc's `nuscenes` extra.") from error
        try:
            self._tables = Devkit(self.version, str(self.root), verbose=False)
        except (AssertionError, OSError, ValueError, KeyError) as error:
            raise DatasetError(f"The devkit cannot read {self.root / self.version}: {error!r}") from error

    def frames(
        self,
        split: str | None = None,
        *,
        scene: str | None = None,
        cameras: Sequence[str] = CAMERAS,
        points: bool = True,
    ) -> Iterator[Frame]:
        """`points=False` reads no LiDAR files, which a camera-only model does not need."""
        return self.load(self.samples(split, scene=scene), cameras, points=points)

    def samples(self, split: str | None = None, *, scene: str | None = None) -> list[Sample]:
        """Scene by scene, in time order. With neither `split` nor `scene`, the version's validation split."""
        names = {record["token"]: record["name"] for record in self._tables.scene}
        if scene is None and split is None and self.version in SPLITS:
            split = SPLITS[self.version][0]
        wanted = set(names.values()) if split is None else self._scenes_in(split)
        if scene is not None:
            wanted &= {scene}
        scenes: dict[str, list[Sample]] = {}
        for record in sorted(self._tables.sample, key=lambda record: record["timestamp"]):
            if (name := names[record["scene_token"]]) in wanted:
                scenes.setdefault(name, []).append(self._sample(record, name))
        if not scenes:
            asked = " in ".join(part for part in (scene, split and f"the split {split}") if part)
            raise DatasetError(f"{self.root / self.version} has no samples of {asked}. Check --scene and --split.")
        return [sample for samples in scenes.values() for sample in samples]

    def load(self, samples: Sequence[Sample], cameras: Sequence[str], *, points: bool) -> Iterator[Frame]:
        """The samples' frames. Each is read in the background while the one before it is in use."""
        with ThreadPoolExecutor(min(len(cameras) + 1, os.cpu_count() or 1)) as pool:

            def start(sample: Sample) -> Callable[[], Frame]:
                images = {name: pool.submit(self._camera, sample, name) for name in cameras}
                cloud = pool.submit(self._cloud, sample) if points else None
                return lambda: Frame(
                    sample.timestamp,
                    sample.pose,
                    {name: image.result() for name, image in images.items()},
                    cloud.result() if cloud else None,
                    sample.scene,
                )

            # `pairwise` looks one ahead, which starts the next sample before this one is handed over.
            for finish, _ in pairwise(chain(map(start, samples), [None])):
                assert finish
                yield finish()

    def _scenes_in(self, split: str) -> set[str]:
        from nuscenes.utils.splits import create_splits_scenes

        splits = create_splits_scenes()
        # The splits overlap, so another version's would quietly give a part of itself.
        known = [name for name in splits if self.version not in SPLITS or name.startswith(SPLITS[self.version])]
        if split not in known:
            raise DatasetError(f"{self.version} has no split {split!r}. Choose from {', '.join(known)}.")
        return set(splits[split])

    def _sample(self, record: dict[str, Any], scene: str) -> Sample:
        mount, ego = self._mount_and_ego(self._recording(record["token"], REFERENCE_SENSOR))
        return Sample(record["token"], scene, record["timestamp"] / 1e6, Placement.of(mount), Placement.of(ego))

    def _recording(self, token: str, channel: str) -> dict[str, Any]:
        channels = self._tables.get("sample", token)["data"]
        if channel not in channels:
            raise DatasetError(
                f"The sample {token} has no {channel}, only {', '.join(channels)}. "
                "Export the bundle with the dataset's names in --cameras."
            )
        return self._tables.get("sample_data", channels[channel])

    def _mount_and_ego(self, recording: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The sensor's mount, and the vehicle's pose at the moment when that sensor fired."""
        mount = self._tables.get("calibrated_sensor", recording["calibrated_sensor_token"])
        return mount, self._tables.get("ego_pose", recording["ego_pose_token"])

    def _to_world(self, recording: dict[str, Any]) -> np.ndarray:
        mount, ego = self._mount_and_ego(recording)
        return Placement.of(ego).matrix() @ Placement.of(mount).matrix()

    def _camera(self, sample: Sample, name: str) -> Camera:
        recording = self._recording(sample.token, name)
        try:
            with Image.open(file := self.root / recording["filename"]) as image:
                pixels = np.array(image.convert("RGB"))
        except OSError as error:
            raise DatasetError(f"Cannot read the image {file}: {error}") from error
        intrinsics = np.array(self._mount_and_ego(recording)[0]["camera_intrinsic"])
        return Camera(pixels, intrinsics, np.linalg.inv(sample.pose) @ self._to_world(recording))

    def _cloud(self, sample: Sample) -> np.ndarray:
        recordings = [self._recording(sample.token, REFERENCE_SENSOR)]
        while len(recordings) <= SWEEPS and recordings[-1]["prev"]:
            recordings.append(self._tables.get("sample_data", recordings[-1]["prev"]))
        buffer = SweepBuffer(SWEEPS)
        for recording in reversed(recordings):
            try:
                scan = np.frombuffer((file := self.root / recording["filename"]).read_bytes(), np.float32).reshape(
                    -1, 5
                )
            except (OSError, ValueError) as error:
                raise DatasetError(f"Cannot read the scan {file}: {error}") from error
            buffer.add(scan, recording["timestamp"] / 1e6, self._to_world(recording))
        return buffer.points()
