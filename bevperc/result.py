"""What the engine hands back. The arrays are the caller's to keep."""

from dataclasses import dataclass, field, replace

import numpy as np

from bevperc.frame import FrameWarning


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
