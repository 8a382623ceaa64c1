"""Small matrices."""

import numpy as np
from numpy.typing import ArrayLike


def inverse(matrix: ArrayLike) -> np.ndarray:
    """Of a 3x3, or of a 4x4 above the row [0, 0, 0, 1], in float64.

    NumPy's own wakes OpenBLAS's threads, which costs a millisecond and leaves them spinning on the frame's cores.
    """
    matrix = np.asarray(matrix, np.float64)
    (a, b, c), (d, e, f), (g, h, i) = matrix[:3, :3].tolist()
    adjugate = [
        [e * i - f * h, c * h - b * i, b * f - c * e],
        [f * g - d * i, a * i - c * g, c * d - a * f],
        [d * h - e * g, b * g - a * h, a * e - b * d],
    ]
    inverted = np.eye(len(matrix))
    inverted[:3, :3] = np.divide(adjugate, a * adjugate[0][0] + b * adjugate[1][0] + c * adjugate[2][0])
    inverted[:3, 3:] = -inverted[:3, :3] @ matrix[:3, 3:]
    return inverted
