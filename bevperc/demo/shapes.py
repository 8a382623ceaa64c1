"""What things look like: a few convex blocks each, in metres, with x forward and z up from the ground."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

Color = tuple[int, int, int]
Span = tuple[float, float]
Decal = tuple[str, list[tuple[float, float]], Color]  # A face, four corners on it from 0 to 1, and a colour.

PAINT = (-1, -1, -1)  # Stands for each thing's own colour.
GLASS, TYRE, HEADLIGHT, TAILLIGHT = (52, 74, 96), (28, 28, 32), (255, 246, 200), (235, 40, 36)
SKIN, HAIR, DENIM, CARGO = (226, 178, 142), (66, 46, 36), (48, 60, 96), (232, 232, 226)
BARK, TILES = (104, 76, 54), (164, 84, 66)

# A block's corners go anticlockwise from the rear right, bottom then top. A face's go anticlockwise from outside.
FACES = {
    "right": [0, 1, 5, 4],
    "front": [1, 2, 6, 5],
    "left": [2, 3, 7, 6],
    "rear": [3, 0, 4, 7],
    "top": [4, 5, 6, 7],
    "bottom": [3, 2, 1, 0],
}
SIDES, WALLS = ("left", "right"), ("left", "right", "front", "rear")


@dataclass(frozen=True)
class Shape:
    blocks: np.ndarray
    """`[blocks, 8, 3]` corners."""
    quads: np.ndarray
    """`[quads, 4, 3]`: each block's faces, and then its decals."""
    colors: np.ndarray
    owners: np.ndarray
    """`[quads]`, indices into `blocks`."""

    @property
    def size(self) -> np.ndarray:
        return np.ptp(self.blocks, axis=(0, 1))

    def variant(self, scale: np.ndarray, paint: np.ndarray) -> "Shape":
        colors = np.where(self.colors == PAINT, paint, self.colors)
        return replace(self, blocks=self.blocks * scale, quads=self.quads * scale, colors=colors)


@dataclass(frozen=True)
class Block:
    """A box whose top is narrower than its bottom by `inset`, at the rear, the front and each side."""

    x: Span
    width: float
    z: Span
    color: Color
    decals: tuple[Decal, ...] = ()
    inset: tuple[float, float, float] = (0, 0, 0)

    @property
    def corners(self) -> np.ndarray:
        corners = []
        for z, (rear, front, side) in zip(self.z, ((0, 0, 0), self.inset), strict=True):
            low, high, y = self.x[0] + rear, self.x[1] - front, self.width / 2 - side
            corners += [(low, -y, z), (high, -y, z), (high, y, z), (low, y, z)]
        return np.array(corners)


def normals(quads: np.ndarray) -> np.ndarray:
    """`[..., 3]`, outward and of unit length."""
    across = np.cross(quads[..., 2, :] - quads[..., 0, :], quads[..., 3, :] - quads[..., 1, :])
    return across / np.linalg.norm(across, axis=-1, keepdims=True)


def _shape(*blocks: Block) -> Shape:
    rows = []
    for owner, block in enumerate(blocks):
        faces = {name: block.corners[corners] for name, corners in FACES.items()}
        rows += [(face, block.color, owner) for face in faces.values()]
        for name, outline, color in block.decals:
            shares = np.array([[(1 - u) * (1 - v), u * (1 - v), u * v, (1 - u) * v] for u, v in outline])
            rows.append((shares @ faces[name], color, owner))
    return Shape(np.array([block.corners for block in blocks]), *map(np.array, zip(*rows, strict=True)))


def _patches(faces: tuple[str, ...], spans: list[Span], v: Span, color: Color) -> tuple[Decal, ...]:
    outlines = [[(left, v[0]), (right, v[0]), (right, v[1]), (left, v[1])] for left, right in spans]
    return tuple((face, outline, color) for face in faces for outline in outlines)


def _wheels(axles: Span, half_width: float, v: Span) -> tuple[Decal, ...]:
    """Octagons on both sides, each of three strips."""
    rims = list(zip(np.array([0.42, 1, 1, 0.42]) * half_width, np.interp([0, 0.29, 0.71, 1], (0, 1), v), strict=True))
    return tuple(
        (side, [(u - lower, bottom), (u + lower, bottom), (u + upper, top), (u - upper, top)], TYRE)
        for side in SIDES
        for u in axles
        for (lower, bottom), (upper, top) in pairwise(rims)
    )


def _lights(v: Span) -> tuple[Decal, ...]:
    pair = [(0.05, 0.28), (0.72, 0.95)]
    return _patches(("front",), pair, v, HEADLIGHT) + _patches(("rear",), pair, v, TAILLIGHT)


_CAR_WINDOWS = _patches(SIDES, [(0.06, 0.48), (0.52, 0.94)], (0.08, 0.88), GLASS)
_WINDSCREENS = _patches(("front", "rear"), [(0.06, 0.94)], (0.08, 0.9), GLASS)
_CAB_WINDOWS = _patches(("front", *SIDES), [(0.1, 0.9)], (0.42, 0.88), GLASS)

CAR = _shape(
    Block((-1.7, 1.7), 1.6, (0, 0.22), TYRE),
    Block((-2.2, 2.2), 1.85, (0.22, 0.92), PAINT, _lights((0.5, 0.82)) + _wheels((0.19, 0.81), 0.08, (-0.31, 0.66))),
    Block((-1.85, 1.05), 1.8, (0.92, 1.55), PAINT, _CAR_WINDOWS + _WINDSCREENS, inset=(0.45, 0.75, 0.18)),
)
TRUCK = _shape(
    Block((-2.9, 2.9), 2.1, (0, 0.35), TYRE),
    Block((-3.6, 3.6), 2.4, (0.35, 1.1), PAINT, _lights((0.3, 0.7)) + _wheels((0.17, 0.83), 0.07, (-0.46, 0.86))),
    Block((1.8, 3.6), 2.4, (1.1, 2.6), PAINT, _CAB_WINDOWS, inset=(0, 0.3, 0.05)),
    Block((-3.6, 1.65), 2.4, (1.1, 3.2), CARGO, _patches(SIDES, [(0, 1)], (0.35, 0.55), PAINT)),
)
PEDESTRIAN = _shape(
    Block((-0.3, 0.3), 0.44, (0, 0.85), DENIM, inset=(0.15, 0.15, 0)),
    Block((-0.2, 0.2), 0.64, (0.85, 1.46), PAINT, inset=(0.03, 0.03, 0.06)),
    Block((-0.13, 0.13), 0.26, (1.46, 1.76), HAIR, _patches(("front", *SIDES), [(0, 1)], (0, 0.7), SKIN)),
)
TREE = _shape(
    Block((-0.18, 0.18), 0.36, (0, 2.6), BARK),
    Block((-0.8, 0.8), 1.6, (2.6, 3.6), PAINT, inset=(-0.7, -0.7, -0.7)),
    Block((-1.5, 1.5), 3.0, (3.6, 5.8), PAINT, inset=(1.0, 1.0, 1.0)),
)
HOUSE = _shape(
    Block(
        (-4.5, 4.5), 7, (0, 3.6), PAINT, _patches(WALLS, [(0.12, 0.3), (0.41, 0.59), (0.7, 0.88)], (0.35, 0.75), GLASS)
    ),
    Block((-4.5, 4.5), 7, (3.6, 6), TILES, inset=(1.2, 1.2, 3.45)),
)
