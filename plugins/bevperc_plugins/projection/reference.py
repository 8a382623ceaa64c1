from torch import Tensor


def transform(row: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    """One coordinate, from one row of the matrix."""
    return (row[0] * x + row[1] * y).add_(row[2] * z).add_(row[3])
