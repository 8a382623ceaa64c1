"""A spinning LiDAR at the origin of the reference axes."""

import numpy as np

from bevperc.demo.shapes import FACES, normals
from bevperc.demo.world import SENSOR_HEIGHT, Body, Scene

ELEVATIONS = np.radians(np.linspace(-24, 2, 24))
AZIMUTHS = np.linspace(0, 2 * np.pi, 512, endpoint=False)
RAYS = np.stack(
    np.broadcast_arrays(
        np.outer(np.cos(AZIMUTHS), np.cos(ELEVATIONS)),
        np.outer(np.sin(AZIMUTHS), np.cos(ELEVATIONS)),
        np.sin(ELEVATIONS),
    ),
    axis=-1,
)
REACH = 40.0
RANGE_NOISE = 0.01
# All the ground returns the same, painted or not, which leaves the markings to the cameras.
GROUND_INTENSITY, BODY_INTENSITY, INTENSITY_NOISE = 20.0, 60.0, 3.0
# A body counts as seen if this many rays hit it, and they are this share of those aimed at it.
MIN_HITS, MIN_SHARE = 3, 0.35
NOBODY = -1


def scan(scene: Scene, random: np.random.Generator) -> tuple[np.ndarray, list[Body]]:
    """One turn's points, as `Frame.points`, and the bodies that are not hidden."""
    ranges = np.where(RAYS[..., 2] < 0, -SENSOR_HEIGHT / RAYS[..., 2], np.inf)
    struck = np.full(ranges.shape, NOBODY)
    bodies = [body for body in scene.bodies if np.hypot(*body.foot[:2]) < REACH]
    aimed = np.zeros(len(bodies))
    for index, body in enumerate(bodies):
        blocks = body.place(body.shape.blocks)
        columns = _columns_facing(blocks, body.foot)
        distances = _distances(RAYS[columns], blocks)
        aimed[index] = np.isfinite(distances).sum()
        struck[columns] = np.where(distances < ranges[columns], index, struck[columns])
        ranges[columns] = np.minimum(distances, ranges[columns])

    returned = ranges < REACH
    ranges, struck = ranges[returned], struck[returned]
    positions = RAYS[returned] * random.normal(ranges, RANGE_NOISE)[:, None]
    intensities = random.normal(np.where(struck == NOBODY, GROUND_INTENSITY, BODY_INTENSITY), INTENSITY_NOISE)
    points = np.column_stack([positions, intensities.clip(0, 255), np.zeros(len(ranges))]).astype(np.float32)

    hits = np.bincount(struck[struck != NOBODY], minlength=len(bodies))
    return points, [bodies[index] for index in np.flatnonzero(hits >= np.maximum(MIN_HITS, MIN_SHARE * aimed))]


def _columns_facing(blocks: np.ndarray, foot: np.ndarray) -> np.ndarray:
    """The indices of the azimuths that can hit the blocks. They may be negative."""
    bearing = complex(*foot[:2])
    angles = np.angle((blocks[..., 0] + 1j * blocks[..., 1]) / bearing) + np.angle(bearing)
    return np.arange(int(np.ceil(angles.min() / AZIMUTHS[1])), int(np.floor(angles.max() / AZIMUTHS[1])) + 1)


def _distances(rays: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """How far each ray goes to the first block, or infinity. It is in a block once it is behind all six faces."""
    faces = blocks[:, list(FACES.values())]
    outward = normals(faces)
    approach = np.tensordot(outward, rays, (2, 2))
    with np.errstate(divide="ignore", invalid="ignore"):
        crossings = (outward * faces[:, :, 0]).sum(2)[..., None, None] / approach
    enters = np.where(approach < 0, crossings, 0).max(1)
    leaves = np.where(approach >= 0, crossings, np.inf).min(1)
    return np.where(enters < leaves, enters, np.inf).min(0)
