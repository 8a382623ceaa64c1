"""What the engine hands back. The arrays are the caller's to keep."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from bevperc.frame import FrameWarning

# In a box's own axes and in units of its size. The bottom four go anticlockwise from the front left, then the top.
CORNERS = np.array([(x, y, z) for z in (-0.5, 0.5) for x, y in ((0.5, 0.5), (-0.5, 0.5), (-0.5, -0.5), (0.5, -0.5))])


@dataclass(frozen=True)
class Boxes:
    """Boxes in the frame's reference axes, best score first, in metres, radians and seconds."""

    centers: np.ndarray
    """`[n, 3]`, the geometric centres."""
    sizes: np.ndarray
    """`[n, 3]`: length (along the heading), width, height."""
    yaws: np.ndarray
    """`[n]`, anticlockwise from +x."""
    velocities: np.ndarray | None
    """`[n, 2]`, over the ground, if the model's head has them."""
    scores: np.ndarray
    labels: np.ndarray
    """`[n]`, indices into `Engine.classes`."""
    track_ids: np.ndarray | None = None
    """`[n]` int64, if the model tracks. A stream never gives one id to two tracks."""
    confirmed: np.ndarray | None = None
    """`[n]` bool, if the model tracks: the boxes that pass its tracking threshold."""

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray | slice) -> "Boxes":
        """Some of the boxes, as in `boxes[boxes.scores > 0.3]`."""
        return replace(self, **{name: column[rows] for name, column in vars(self).items() if column is not None})

    def corners(self) -> np.ndarray:
        """`[n, 8, 3]`: the bottom four, anticlockwise from the front left, then the four above them."""
        return self.place(CORNERS)

    def place(self, points: np.ndarray) -> np.ndarray:
        """`[n, ..., 3]`: where `[..., 3]` points lie, which are given in each box's own axes and units of its size."""
        each = (slice(None), *[None] * (points.ndim - 1))
        x, y, z = np.moveaxis(points * self.sizes[each], -1, 0)
        sin, cos = np.sin(self.yaws)[each], np.cos(self.yaws)[each]
        return np.stack([cos * x - sin * y, sin * x + cos * y, z], axis=-1) + self.centers[each]

    def transformed(self, transform: ArrayLike) -> "Boxes":
        """In the axes that a rigid 4x4 leads to, such as `frame.pose`. They stay upright, and become float64."""
        matrix = np.asarray(transform, np.float64)
        turn = matrix[:2, :2].T
        x, y = (np.column_stack([np.cos(self.yaws), np.sin(self.yaws)]) @ turn).T
        return replace(
            self,
            centers=self.centers @ matrix[:3, :3].T + matrix[:3, 3],
            yaws=np.arctan2(y, x),
            velocities=None if self.velocities is None else self.velocities @ turn,
        )


@dataclass(frozen=True)
class Map:
    """A grid in the frame's reference axes. Cell (i, j) is centred at `corner + (i + 0.5, j + 0.5) * cell`."""

    probabilities: np.ndarray
    """`[class, x, y]`. The built-in heads' classes can overlap, so they do not sum to one."""
    classes: tuple[str, ...]
    corner: tuple[float, float]
    cell: float


@dataclass(frozen=True)
class Result:
    """`boxes` or `map` is None if the model has no such head."""

    boxes: Boxes | None
    map: Map | None = None
    warnings: tuple[FrameWarning, ...] = ()
    """What was dropped, masked, capped or reset in this frame."""
    outputs: dict[str, np.ndarray] = field(default_factory=dict)
    """Those of the user's own head, by their names in its ONNX file."""
