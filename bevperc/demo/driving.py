"""A drive through one world, frame by frame."""

from collections.abc import Iterator

import numpy as np

from bevperc.demo.cameras import photograph
from bevperc.demo.lidar import scan
from bevperc.demo.truth import true_boxes, true_map
from bevperc.demo.world import World
from bevperc.frame import Frame
from bevperc.result import Result

INTERVAL = 0.25  # Seconds between frames.


def drive(seed: int, frames: int) -> Iterator[tuple[Frame, Result]]:
    """Each frame and its ground truth. The seed picks the road, the traffic and the light."""
    random = np.random.default_rng(seed)
    world = World(random)
    for index in range(frames):
        scene = world.at(index * INTERVAL)
        points, seen = scan(scene, random)
        frame = Frame(index * INTERVAL, scene.pose, photograph(scene), points, scene=f"drive-{seed}")
        yield frame, Result(true_boxes(seen), true_map(scene))
