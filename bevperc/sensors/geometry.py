"""Small matrices."""

import numpy as np
from numpy.typing import ArrayLike


def inverse(matrix: ArrayLike) -> np.ndarray:
    """The inverse of a 3x3, or of a 4x4 whose last row is [0, 0, 0, 1], in float64.

    NumPy's own wakes OpenBLAS's threads, which costs a millisecond and leaves them spinning on the frame's cores.
    """
    rows = np.asarray(matrix, np.float64).tolist()
    (a, b, c, *_), (d, e, f, *_), (g, h, i, *_) = rows[:3]
    determinant = a * (e * i - f * h) + b * (f * g - d * i) + c * (d * h - e * g)
    adjugate = (
        (e * i - f * h, c * h - b * i, b * f - c * e),
        (f * g - d * i, a * i - c * g, c * d - a * f),
        (d * h - e * g, b * g - a * h, a * e - b * d),
    )
    inverted = [(u / determinant, v / determinant, w / determinant) for u, v, w in adjugate]
    if len(rows) == 3:
        return np.array(inverted)
    x, y, z = rows[0][3], rows[1][3], rows[2][3]
    return np.array([*((u, v, w, -u * x - v * y - w * z) for u, v, w in inverted), (0, 0, 0, 1)])
