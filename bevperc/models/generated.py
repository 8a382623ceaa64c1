"""Made-up frames that fit a config, for checks and timings when no data is given."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from bevperc.config import ModelConfig, PointConfig
from bevperc.frame import Camera, Frame
from bevperc.models import create_model

FIELD_OF_VIEW = np.radians(70)
SPEED = 8.0  # Metres a second.
TURN_RATE = 0.1  # Radians a second.
START = 1.7e9  # Seconds. Real stamps are this large, and float32 cannot subtract them.
LOOKING_ALONG_Y = np.array([[1.0, 0, 0, 0], [0, 0, 1, 1], [0, -1, 0, -0.3], [0, 0, 0, 1]])


def generated_frames(config: ModelConfig, count: int, seed: int = 0) -> Iterator[Frame]:
    """A drive along a curve at uneven time steps, with a ring of cameras that see random colour, and a cloud."""
    random, model = np.random.default_rng(seed), create_model(config)
    timestamp, pose = START, _transform(yaw=0.7, x=400.0, y=1100.0)
    for _ in range(count):
        points = _cloud(random, model.sample_points(random), config.cloud) if config.cloud else None
        yield Frame(timestamp, pose, _cameras(random, config), points)
        step = random.uniform(0.05, 0.5)
        timestamp, pose = timestamp + step, pose @ _transform(yaw=TURN_RATE * step, y=SPEED * step)


def _cameras(random: np.random.Generator, config: ModelConfig) -> dict[str, Camera | None]:
    headings = np.linspace(0, 2 * np.pi, len(config.cameras), endpoint=False)
    # The mounts wobble, as they seem to on a rig whose cameras fire at different times.
    mounts = [_transform(yaw + random.normal(0, 0.005)) @ LOOKING_ALONG_Y for yaw in headings]
    cameras: dict[str, Camera | None] = {}
    for (name, view), mount in zip(config.views.items(), mounts, strict=True):
        height, width = view.source_size
        focal = width / 2 / np.tan(FIELD_OF_VIEW / 2)
        intrinsics = np.array([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]])
        cameras[name] = Camera(_picture(random, height, width), intrinsics, mount)
    return cameras


def _cloud(random: np.random.Generator, xyz: np.ndarray, cloud: PointConfig) -> np.ndarray:
    highest = [100 if name == "intensity" else 0.5 for name in cloud.columns[3:]]
    return np.column_stack([xyz, random.uniform(0, highest, (len(xyz), len(highest)))]).astype(np.float32)


def _transform(yaw: float, x: float = 0.0, y: float = 0.0) -> np.ndarray:
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.array([[cos, -sin, 0, x], [sin, cos, 0, y], [0, 0, 1, 0], [0, 0, 0, 1]])


def _picture(random: np.random.Generator, height: int, width: int) -> np.ndarray:
    """Soft blotches, since a network's activations on white noise are unlike those on photographs."""
    blotches = Image.fromarray(random.integers(0, 256, (18, 32, 3), dtype=np.uint8))
    return np.array(blotches.resize((width, height), Image.Resampling.BILINEAR))
