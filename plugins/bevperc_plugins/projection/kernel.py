import triton
import triton.language as tl


@triton.jit
def transform(row: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tl.tensor:
    """One coordinate, from one row of the matrix. It rounds as PyTorch does only with `enable_fp_fusion=False`."""
    return tl.load(row) * x + tl.load(row + 1) * y + tl.load(row + 2) * z + tl.load(row + 3)
