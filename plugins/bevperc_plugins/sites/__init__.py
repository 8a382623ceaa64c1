"""The active sites of a sparse grid, and the tables that tell a sparse convolution where to read.

A site is an int32 key, ordered by x, then y, then z. Keys count a border of one all round, so a neighbour off the
grid is simply a key that no site has. The site with the n-th key is row n of the features, and row 0 is for no site.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

Triple = tuple[int, int, int]


class Window(NamedTuple):
    """A convolution's geometry. The kernel is at most 3, with padding at most 1."""

    kernel: Triple = (3, 3, 3)
    stride: Triple = (1, 1, 1)
    padding: Triple = (1, 1, 1)

    def output_shape(self, shape: Triple) -> Triple:
        x, y, z = ((n + 2 * p - k) // s + 1 for n, k, s, p in zip(shape, *self, strict=True))
        return x, y, z


@dataclass(frozen=True)
class Sites(ABC):
    """`voxelize` makes the first, of the kind that suits the device."""

    shape: Triple
    capacity: int
    keys: Tensor  # The first `count` are the sites', ascending.
    count: Tensor  # int32 [1], at most the capacity.
    needed: Tensor  # What the count would be with no capacity.

    @abstractmethod
    def neighbours(self, outputs: Any, window: Window) -> Tensor:
        """`[1 + outputs.capacity, taps]`: our row under each tap. `outputs` are sites of the same kind."""

    @abstractmethod
    def downsampled(self, window: Window, capacity: int) -> "Sites":
        """Every site whose window holds one of ours. A window's stride is at least half its kernel."""

    @abstractmethod
    def dense_rows(self) -> Tensor:
        """`[x, y, z]`: the row at each place of the grid."""
