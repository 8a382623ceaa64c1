"""nuScenes keyframes as frames, through the devkit."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bevperc.config import PointConfig
from bevperc.errors import DatasetError
from bevperc.frame import NUSCENES_CAMERAS, Frame
from bevperc.sensors.geometry import inverse
from bevperc.sensors.needs import Needs
from bevperc.sensors.rotations import rigid_transform
from bevperc.sources.base import Source
from bevperc.sources.file_scene import FileScene, Sample, Scan, Shot
from bevperc.sources.lidar import Lidar

REFERENCE_SENSOR = "LIDAR_TOP"
SCAN_COLUMNS = ("x", "y", "z", "intensity", "ring")
# Each version's splits, the default first.
SPLITS = {"v1.0-trainval": ("val", "train"), "v1.0-mini": ("mini_val", "mini_train"), "v1.0-test": ("test",)}


def _transform(record: dict[str, Any]) -> np.ndarray:
    """4x4, from a record's `rotation`, which is a quaternion with w first, and its `translation`."""
    return rigid_transform(np.roll(record["rotation"], -1), record["translation"])


class Keyframe(NamedTuple):
    """What a submission needs to know of a sample."""

    token: str
    scene: str
    reference_to_ego: np.ndarray
    ego_to_world: np.ndarray

    @property
    def pose(self) -> np.ndarray:
        return self.ego_to_world @ self.reference_to_ego


class NuScenes:
    """A dataroot. With no `version`, it is the first of trainval, mini and test that is there."""

    def __init__(self, root: str | Path, version: str | None = None) -> None:
        self.root = Path(root).resolve()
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
            self.tables = Devkit(self.version, str(self.root), verbose=False)
        except (AssertionError, OSError, ValueError, KeyError) as error:
            raise DatasetError(f"The devkit cannot read {self.root / self.version}: {error!r}") from error
        self._samples: dict[str, list[dict[str, Any]]] = {}
        for record in sorted(self.tables.sample, key=lambda record: record["timestamp"]):
            self._samples.setdefault(self.tables.get("scene", record["scene_token"])["name"], []).append(record)

    def frames(
        self,
        split: str | None = None,
        *,
        scene: str | None = None,
        cameras: Sequence[str] = NUSCENES_CAMERAS,
        points: PointConfig | bool = True,
    ) -> Iterator[Frame]:
        """`points=False` reads no LiDAR files, and True gives the cloud that the published models read."""
        cloud = points if isinstance(points, PointConfig) else PointConfig() if points else None
        names = self.scene_names(split, scene)
        return (frame for name in names for frame in self.scene(name, Needs(cameras, cloud)).frames())

    def scene_names(self, split: str | None = None, scene: str | None = None) -> list[str]:
        """In time order. With neither `split` nor `scene`, those of the version's validation split."""
        if scene is None and split is None and self.version in SPLITS:
            split = SPLITS[self.version][0]
        wanted = self._samples.keys() if split is None else self._scenes_in(split)
        if not (names := [name for name in self._samples if name in wanted and scene in (None, name)]):
            asked = " in ".join(part for part in (scene, split and f"the split {split}") if part)
            raise DatasetError(f"{self.root / self.version} has no samples of {asked}. Check --scene and --split.")
        return names

    def scene(self, name: str, needs: Needs) -> FileScene:
        cameras, cloud, samples = needs.cameras, needs.cloud, []
        for record in self._samples[name]:
            pose = self.keyframe(token := record["token"]).pose
            shots = {camera: self._shot(token, camera, pose) for camera in cameras}
            scans = self._scans(token, cloud.sweeps) if cloud else ()
            samples.append(Sample(token, record["timestamp"] / 1e6, pose, shots, scans))
        return FileScene(name, samples, Lidar(SCAN_COLUMNS, cloud) if cloud else None)

    def keyframe(self, token: str) -> Keyframe:
        mount, ego = self._mount_and_ego(self._recording(token, REFERENCE_SENSOR))
        scene = self.tables.get("scene", self.tables.get("sample", token)["scene_token"])
        return Keyframe(token, scene["name"], _transform(mount), _transform(ego))

    def _scenes_in(self, split: str) -> set[str]:
        from nuscenes.utils.splits import create_splits_scenes

        splits = create_splits_scenes()
        # The splits overlap, so another version's would quietly give a part of itself.
        known = [name for name in splits if self.version not in SPLITS or name.startswith(SPLITS[self.version])]
        if split not in known:
            raise DatasetError(f"{self.version} has no split {split!r}. Choose from {', '.join(known)}.")
        return set(splits[split])

    def _recording(self, token: str, channel: str) -> dict[str, Any]:
        channels = self.tables.get("sample", token)["data"]
        if channel not in channels:
            raise DatasetError(
                f"The sample {token} has no {channel}, only {', '.join(channels)}. "
                "Export the bundle with the dataset's names in --cameras."
            )
        return self.tables.get("sample_data", channels[channel])

    def _mount_and_ego(self, recording: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The sensor's mount, and the vehicle's pose at the moment when that sensor fired."""
        mount = self.tables.get("calibrated_sensor", recording["calibrated_sensor_token"])
        return mount, self.tables.get("ego_pose", recording["ego_pose_token"])

    def _to_world(self, recording: dict[str, Any]) -> np.ndarray:
        mount, ego = self._mount_and_ego(recording)
        return _transform(ego) @ _transform(mount)

    def _shot(self, token: str, name: str, pose: np.ndarray) -> Shot:
        recording = self._recording(token, name)
        intrinsics = np.array(self._mount_and_ego(recording)[0]["camera_intrinsic"])
        return Shot(self.root / recording["filename"], intrinsics, inverse(pose) @ self._to_world(recording))

    def _scans(self, token: str, sweeps: int) -> tuple[Scan, ...]:
        recordings = [self._recording(token, REFERENCE_SENSOR)]
        while len(recordings) <= sweeps and recordings[-1]["prev"]:
            recordings.append(self.tables.get("sample_data", recordings[-1]["prev"]))
        return tuple(
            Scan(self.root / recording["filename"], recording["timestamp"] / 1e6, self._to_world(recording))
            for recording in reversed(recordings)
        )


class NuScenesSplit(Source):
    def __init__(self, root: Path, version: str | None, split: str | None, only: str | None) -> None:
        self.dataset = NuScenes(root, version)
        self.root, self._names = self.dataset.root, self.dataset.scene_names(split, only)

    def names(self) -> list[str]:
        return self._names

    def scene(self, name: str, needs: Needs) -> FileScene:
        return self.dataset.scene(name, needs)
