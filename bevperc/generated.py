"""Made-up frames that fit a config, for checks and timings when no data is given."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from bevperc.config import Config
from bevperc.frame import Camera, Frame

FIELD_OF_VIEW = np.radians(70)
SPEED = 8.0  # Metres a second.
TURN_RATE = 0.1  # Radians a second.
START = 1.7e9  # Seconds. Real stamps are this large, and float32 cannot subtract them.
LOOKING_ALONG_Y = np.array([[1.0, 0, 0, 0], [0, 0, 1, 1], [0, -1, 0, -0.3], [0, 0, 0, 1]])


def generated_frames(config: Config, count: int, seed: int = 0) -> Iterator[Frame]:
    """A drive along a curve at uneven time steps, with a ring of cameras that see random colour."""
    random = np.random.default_rng(seed)
    height, width = config.images.source_size
    focal = width / 2 / np.tan(FIELD_OF_VIEW / 2)
    intrinsics = np.array([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]])
    headings = np.linspace(0, 2 * np.pi, len(config.cameras), endpoint=False)
    timestamp, pose = START, _transform(yaw=0.7, x=400.0, y=1100.0)
    for _ in range(count):
        # The mounts wobble, as they seem to on a rig whose cameras fire at different times.
        mounts = [_transform(yaw + random.normal(0, 0.005)) @ LOOKING_ALONG_Y for yaw in headings]
        cameras = [Camera(_picture(random, height, width), intrinsics, mount) for mount in mounts]
        yield Frame(timestamp, pose, dict(zip(config.cameras, cameras, strict=True)))
        step = random.uniform(0.05, 0.5)
        timestamp, pose = timestamp + step, pose @ _transform(yaw=TURN_RATE * step, y=SPEED * step)


def _transform(yaw: float, x: float = 0.0, y: float = 0.0) -> np.ndarray:
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.array([[cos, -sin, 0, x], [sin, cos, 0, y], [0, 0, 1, 0], [0, 0, 0, 1]])


def _picture(random: np.random.Generator, height: int, width: int) -> np.ndarray:
    """Soft blotches, since a network's activations on white noise are unlike those on photographs."""
    blotches = Image.fromarray(random.integers(0, 256, (18, 32, 3), dtype=np.uint8))
    return np.array(blotches.resize((width, height), Image.Resampling.BILINEAR))
