"""nuScenes keyframes as frames, through the devkit."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from bevperc.errors import DatasetError
from bevperc.frame import Camera, Frame

CAMERAS = ("CAM_FRONT", "CAM_FRONT_RIGHT", "CAM_FRONT_LEFT", "CAM_BACK", "CAM_BACK_LEFT", "CAM_BACK_RIGHT")
REFERENCE_SENSOR = "LIDAR_TOP"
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
        self, split: str | None = None, *, scene: str | None = None, cameras: Sequence[str] = CAMERAS
    ) -> Iterator[Frame]:
        return self.load(self.samples(split, scene=scene), cameras)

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

    def load(self, samples: Sequence[Sample], cameras: Sequence[str] = CAMERAS) -> Iterator[Frame]:
        """The samples' frames. Each is decoded in the background while the one before it is in use."""
        with ThreadPoolExecutor(max(len(cameras), 1)) as pool:

            def start(batch: Sequence[Sample]) -> dict[str, Any]:
                return {name: pool.submit(self._camera, sample, name) for sample in batch for name in cameras}

            pending = start(samples[:1])
            for index, sample in enumerate(samples):
                decoded = {name: future.result() for name, future in pending.items()}
                pending = start(samples[index + 1 : index + 2])
                yield Frame(sample.timestamp, sample.pose, decoded, scene=sample.scene)

    def _scenes_in(self, split: str) -> set[str]:
        from nuscenes.utils.splits import create_splits_scenes

        splits = create_splits_scenes()
        # The splits overlap, so another version's would quietly give a part of itself.
        known = [name for name in splits if self.version not in SPLITS or name.startswith(SPLITS[self.version])]
        if split not in known:
            raise DatasetError(f"{self.version} has no split {split!r}. Choose from {', '.join(known)}.")
        return set(splits[split])

    def _sample(self, record: dict[str, Any], scene: str) -> Sample:
        _, mount, ego = self._sensor(record["token"], REFERENCE_SENSOR)
        return Sample(record["token"], scene, record["timestamp"] / 1e6, Placement.of(mount), Placement.of(ego))

    def _sensor(self, token: str, channel: str) -> tuple[Path, dict[str, Any], dict[str, Any]]:
        """A sample's file from one sensor, that sensor's mount, and the vehicle's pose when it fired."""
        channels = self._tables.get("sample", token)["data"]
        if channel not in channels:
            raise DatasetError(
                f"The sample {token} has no {channel}, only {', '.join(channels)}. "
                "Export the bundle with the dataset's names in --cameras."
            )
        data = self._tables.get("sample_data", channels[channel])
        mount = self._tables.get("calibrated_sensor", data["calibrated_sensor_token"])
        return self.root / data["filename"], mount, self._tables.get("ego_pose", data["ego_pose_token"])

    def _camera(self, sample: Sample, name: str) -> Camera:
        file, mount, ego = self._sensor(sample.token, name)
        camera_to_world = Placement.of(ego).matrix() @ Placement.of(mount).matrix()
        try:
            with Image.open(file) as image:
                pixels = np.array(image.convert("RGB"))
        except OSError as error:
            raise DatasetError(f"Cannot read the image {file}: {error}") from error
        return Camera(pixels, np.array(mount["camera_intrinsic"]), np.linalg.inv(sample.pose) @ camera_to_world)
