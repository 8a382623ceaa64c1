"""Made-up frames that fit a config, for checks and timings when no data is given."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from bevperc.config import BevFusionConfig, Config
from bevperc.frame import Camera, Frame

FIELD_OF_VIEW = np.radians(70)
SPEED = 8.0  # Metres a second.
TURN_RATE = 0.1  # Radians a second.
MOST_POINTS = 250_000
POINTS_PER_PATCH = 400
FEWEST_PATCHES = 8
PATCH_SPREAD = (3.5, 3.5, 0.25)  # Voxels.
START = 1.7e9  # Seconds. Real stamps are this large, and float32 cannot subtract them.
LOOKING_ALONG_Y = np.array([[1.0, 0, 0, 0], [0, 0, 1, 1], [0, -1, 0, -0.3], [0, 0, 0, 1]])


def generated_frames(config: Config, count: int, seed: int = 0) -> Iterator[Frame]:
    """A drive along a curve at uneven time steps, with a ring of cameras that see random colour, and a cloud."""
    random = np.random.default_rng(seed)
    timestamp, pose = START, _transform(yaw=0.7, x=400.0, y=1100.0)
    for _ in range(count):
        points = _cloud(random, config) if isinstance(config, BevFusionConfig) and config.cloud else None
        yield Frame(timestamp, pose, _cameras(random, config), points)
        step = random.uniform(0.05, 0.5)
        timestamp, pose = timestamp + step, pose @ _transform(yaw=TURN_RATE * step, y=SPEED * step)


def _cameras(random: np.random.Generator, config: Config) -> dict[str, Camera | None]:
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


def _cloud(random: np.random.Generator, config: BevFusionConfig) -> np.ndarray:
    """Flat patches all over the range, which on the published grid fill about as many voxels as ten real sweeps.

    An empty stretch would give a head equal scores, and so no one right top-k.
    """
    count = min(MOST_POINTS, config.max_points, int(1.3 * config.lidar.max_voxels) if config.lidar else MOST_POINTS)
    lowest, highest = np.array(config.range.spans).T
    patches = random.uniform(lowest, highest, (max(count // POINTS_PER_PATCH, FEWEST_PATCHES), 3))
    shrink = np.sqrt(count / len(patches) / POINTS_PER_PATCH)  # A small cloud's patches stay as dense.
    spread = shrink * np.multiply(PATCH_SPREAD, config.lidar.voxel_size if config.lidar else 0.1)
    xyz = random.normal(random.choice(patches, count), spread)
    highest_values = [100 if name == "intensity" else 0.5 for name in config.points.columns[3:]]
    return np.column_stack([xyz, random.uniform(0, highest_values, (count, len(highest_values)))]).astype(np.float32)


def _transform(yaw: float, x: float = 0.0, y: float = 0.0) -> np.ndarray:
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.array([[cos, -sin, 0, x], [sin, cos, 0, y], [0, 0, 1, 0], [0, 0, 0, 1]])


def _picture(random: np.random.Generator, height: int, width: int) -> np.ndarray:
    """Soft blotches, since a network's activations on white noise are unlike those on photographs."""
    blotches = Image.fromarray(random.integers(0, 256, (18, 32, 3), dtype=np.uint8))
    return np.array(blotches.resize((width, height), Image.Resampling.BILINEAR))
