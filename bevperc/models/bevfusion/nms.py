"""Non-maximum suppression on the ground plane, on the host."""

import numpy as np

CORNERS = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]]) / 2  # Anticlockwise.


def suppress(clashes: np.ndarray, limit: int) -> list[int]:
    """Going down boxes in order of score, the first `limit` that clash with none already kept."""
    kept: list[int] = []
    alive = np.ones(len(clashes), bool)
    while alive.any() and len(kept) < limit:
        kept.append(best := int(alive.argmax()))
        alive &= ~clashes[best]
        alive[best] = False
    return kept


def squared_distances(centers: np.ndarray) -> np.ndarray:
    x, y = (axis[:, None] - axis for axis in centers.T)
    return x * x + y * y


def overlaps(centers: np.ndarray, sizes: np.ndarray, yaws: np.ndarray) -> np.ndarray:
    """The intersection over union of each rotated rectangle (length, width) with each later one."""
    centers, sizes, yaws = (np.asarray(values, np.float64) for values in (centers, sizes, yaws))
    radii = np.linalg.norm(sizes, axis=1) / 2
    a, b = np.nonzero(np.triu(squared_distances(centers) < (radii[:, None] + radii) ** 2, 1))
    # Points are complex numbers here, so that turning is multiplying.
    outlines = (CORNERS * sizes[:, None]) @ [1, 1j] * np.exp(1j * yaws)[:, None]
    offset = (centers[b] - centers[a]) @ [1, 1j]
    # Shrinking one a hair keeps an edge that both share from being counted twice.
    first, second = outlines[a], outlines[b] * (1 - 1e-9) + offset[:, None]
    shared = _area_from_edges_inside(first, second) + _area_from_edges_inside(second, first)
    ratios = np.zeros((len(centers), len(centers)))
    ratios[a, b] = shared / (sizes[a].prod(1) + sizes[b].prod(1) - shared)
    return ratios


def _cross(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    return u.real * v.imag - u.imag * v.real


def _area_from_edges_inside(polygons: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The shoelace formula's terms for the parts of each polygon's edges that lie inside its other."""
    edges, walls = (np.roll(corners, -1, axis=1) - corners for corners in (polygons, others))
    # How far inside each wall an edge starts, and how fast that changes along it: [pair, edge, wall].
    depth = _cross(walls[:, None], polygons[:, :, None] - others[:, None])
    rate = _cross(walls[:, None], edges[:, :, None])
    crossing = -depth / np.where(rate == 0, 1, rate)
    enters = np.where(rate > 0, crossing, 0).max(2).clip(min=0)
    leaves = np.where(rate < 0, crossing, 1).min(2).clip(max=1)
    share = (leaves - enters).clip(min=0) * ~((rate == 0) & (depth < 0)).any(2)
    return (share * _cross(polygons, edges)).sum(1) / 2
