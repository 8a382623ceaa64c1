"""A made-up cloud, for checks and timings when no data is given."""

import numpy as np

from bevperc.models.bevfusion.config import BevFusionConfig

MAX_POINTS = 250_000
POINTS_PER_PATCH = 400
MIN_PATCHES = 8
PATCH_SPREAD = (3.5, 3.5, 0.25)  # Voxels.


def sample_points(config: BevFusionConfig, random: np.random.Generator) -> np.ndarray:
    """Flat patches all over the range, which on the published grid fill about as many voxels as ten real sweeps.

    An empty stretch would give a head equal scores, and so no one right top-k.
    """
    count = min(MAX_POINTS, config.max_points, int(1.3 * config.lidar.max_voxels) if config.lidar else MAX_POINTS)
    lowest, highest = np.array(config.range.spans).T
    patches = random.uniform(lowest, highest, (max(count // POINTS_PER_PATCH, MIN_PATCHES), 3))
    shrink = np.sqrt(count / len(patches) / POINTS_PER_PATCH)  # A small cloud's patches stay as dense.
    spread = shrink * np.multiply(PATCH_SPREAD, config.lidar.voxel_size if config.lidar else 0.1)
    return random.normal(random.choice(patches, count), spread)
