"""The part of a source that a command was asked to read."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from bevperc.config import ModelConfig
from bevperc.errors import DatasetError
from bevperc.frame import Frame
from bevperc.sensors.needs import Needs
from bevperc.sources.base import Scene, Source

RUN_LENGTH = 2  # A model with memory meets other values on a later frame than on a first one.

Damaged = Callable[[str, DatasetError], None]


@dataclass(frozen=True)
class Selection:
    source: Source
    limit: int | None = None  # It counts frames over all scenes, after the stride.
    stride: int = 1

    def scenes(self, needs: Needs, damaged: Damaged | None = None) -> Iterator[Scene]:
        """One at a time, so that memory does not grow. One that cannot be read raises, or is given to `damaged`."""
        left = self.limit
        for name in self.source.names():
            try:
                scene = self.source.scene(name, needs)
            except DatasetError as error:
                if damaged is None:
                    raise
                damaged(name, error)
                continue
            yield (scene := scene.only(range(0, sys.maxsize, self.stride)[:left]))
            if left is not None and (left := left - len(scene)) == 0:
                return

    def frames(self, config: ModelConfig) -> Iterator[Frame]:
        for scene in self.scenes(Needs.of(config)):
            yield from scene.frames()

    def spread(self, count: int, config: ModelConfig) -> Iterator[Frame]:
        """Up to `count` frames, in short runs from all over the source."""
        runs, names = -(-count // RUN_LENGTH), self.source.names()
        scenes = []
        for index, share in Counter(run * len(names) // runs for run in range(runs)).items():
            scene = self.source.scene(names[index], Needs.of(config))
            starts = {run * len(scene) // share for run in range(share)}
            chosen = sorted({start + step * self.stride for start in starts for step in range(RUN_LENGTH)})
            scenes.append(scene.only(chosen))
        return islice((frame for scene in scenes for frame in scene.frames()), count)
