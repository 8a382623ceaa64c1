"""What the engine hands back. The arrays are the caller's to keep."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Boxes:
    """Boxes in the frame's reference axes, best score first, in metres, radians and seconds."""

    centers: np.ndarray
    """`[n, 3]`, the geometric centres."""
    sizes: np.ndarray
    """`[n, 3]`: length (along the heading), width, height."""
    yaws: np.ndarray
    """`[n]`, anticlockwise from +x."""
    velocities: np.ndarray
    """`[n, 2]`, over the ground."""
    scores: np.ndarray
    labels: np.ndarray
    """`[n]`, indices into `Engine.classes`."""
    track_ids: np.ndarray | None = None
    """`[n]` int64, if the model tracks. A stream never gives one id to two tracks."""
    confirmed: np.ndarray | None = None
    """`[n]` bool, if the model tracks: the boxes that pass its tracking threshold."""

    def __len__(self) -> int:
        return len(self.scores)


@dataclass(frozen=True)
class Result:
    boxes: Boxes
    map: None = None
    """Map probabilities; no supported model has a map head."""
    warnings: tuple[str, ...] = ()
    """What was dropped, masked or reset in this frame."""
