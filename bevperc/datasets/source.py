"""The scenes that a command was asked to read."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from bevperc.config import Config, PointConfig
from bevperc.datasets.nuscenes import NuScenes
from bevperc.datasets.recording import Recording, find_recordings
from bevperc.datasets.scene import Scene
from bevperc.errors import ConfigError, DatasetError
from bevperc.frame import Frame

RUN_LENGTH = 2  # A model with memory meets other values on a later frame than on a first one.

Damaged = Callable[[str, DatasetError], None]


class Source:
    """A nuScenes dataroot, or one or more recordings. `limit` counts frames over all scenes, after `stride`."""

    def __init__(
        self,
        *,
        nuscenes: Path | None = None,
        recording: Path | None = None,
        version: str | None = None,
        split: str | None = None,
        scene: str | None = None,
        limit: int | None = None,
        stride: int = 1,
    ) -> None:
        if (nuscenes is None) == (recording is None):
            raise ConfigError("Say where the data is, with either --nuscenes ROOT or --recording DIR.")
        if recording and (version or split):
            raise ConfigError("--version and --split are nuScenes'. Choose one of several recordings with --scene.")
        self.root = (nuscenes or recording or Path()).resolve()
        self.nuscenes = NuScenes(nuscenes, version) if nuscenes else None
        self.limit, self.stride, self._split, self._scene = limit, stride, split, scene

    @cached_property
    def recordings(self) -> list[Recording]:
        found = [] if self.nuscenes else find_recordings(self.root)
        if found and self._scene not in (None, *(log.name for log in found)):
            raise DatasetError(f"{self.root} has no log {self._scene}. Its first is {found[0].name}.")
        return [log for log in found if self._scene in (None, log.name)]

    @cached_property
    def _describers(self) -> dict[str, Callable[[Sequence[str], PointConfig | None], Scene]]:
        if self.nuscenes is None:
            return {log.name: log.scene for log in self.recordings}
        return {
            name: partial(self.nuscenes.scene, name) for name in self.nuscenes.scene_names(self._split, self._scene)
        }

    def __len__(self) -> int:
        return len(self._describers)

    def scenes(
        self, cameras: Sequence[str] = (), cloud: PointConfig | None = None, damaged: Damaged | None = None
    ) -> Iterator[Scene]:
        """One at a time, so that memory does not grow. One that cannot be read raises, or is given to `damaged`."""
        left = self.limit
        for name, describe in self._describers.items():
            try:
                scene = describe(cameras, cloud).thinned(self.stride, left)
            except DatasetError as error:
                if damaged is None:
                    raise
                damaged(name, error)
                continue
            yield scene
            if left is not None and (left := left - len(scene.samples)) == 0:
                return

    def spread(self, count: int, config: Config) -> Iterator[Frame]:
        """Up to `count` frames, in short runs from all over the source."""
        runs, describers = -(-count // RUN_LENGTH), list(self._describers.values())
        shares = Counter(index * len(describers) // runs for index in range(runs))
        scenes = []
        for index, share in shares.items():
            scene = describers[index](config.cameras, config.cloud)
            starts = {run * len(scene.samples) // share for run in range(share)}
            chosen = sorted({start + step for start in starts for step in range(RUN_LENGTH)})
            scenes.append(replace(scene, samples=[scene.samples[n] for n in chosen if n < len(scene.samples)]))
        return islice((frame for scene in scenes for frame in scene.frames()), count)

    def frames(self, cameras: Sequence[str], cloud: PointConfig | None) -> Iterator[Frame]:
        for scene in self.scenes(cameras, cloud):
            yield from scene.frames()
