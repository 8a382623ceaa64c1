"""The oracle for the kernels, and the CPU path: sites are sorted, and found by binary search."""

import torch
import torch.nn.functional as F
from torch import Tensor

from bevperc_plugins.capacity import pad_rows, working_rows
from bevperc_plugins.site_lookup import find_rows
from bevperc_plugins.sites import Sites, Triple, Window

NO_SITE = 2**31 - 1  # Sorts last.


def encode(shape: Triple, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    return ((x + 1) * (shape[1] + 2) + y + 1) * (shape[2] + 2) + z + 1


def run_starts(keys: Tensor) -> Tensor:
    """In sorted `keys`, where each distinct site first appears."""
    return (keys != F.pad(keys[:-1], (1, 0), value=-1)) & (keys != NO_SITE)


def compact(chosen: Tensor, capacity: int) -> tuple[Tensor, Tensor, Tensor]:
    """The positions of the first `capacity` true values, which of those slots are real, and how many are true."""
    rank = chosen.cumsum(0, dtype=torch.int32)
    total = rank[-1:]
    slots = torch.arange(working_rows(total, capacity), dtype=torch.int32, device=chosen.device)
    return torch.searchsorted(rank, slots, right=True).clamp(max=len(chosen) - 1), slots < total, total


class SortedSites(Sites):
    """Any keys past the count are `NO_SITE`."""

    def coordinates(self) -> tuple[Tensor, Tensor, Tensor]:
        column, z = self.keys // (self.shape[2] + 2), self.keys % (self.shape[2] + 2)
        return column // (self.shape[1] + 2) - 1, column % (self.shape[1] + 2) - 1, z - 1

    def neighbours(self, outputs: "SortedSites", window: Window) -> Tensor:
        corner = (o * s - p for o, s, p in zip(outputs.coordinates(), window.stride, window.padding, strict=True))
        first_tap = encode(self.shape, *corner).where(outputs.keys != NO_SITE, -1)
        columns = self._columns(window.kernel) - self._columns((1, 1, 1))
        return pad_rows(find_rows(self.keys, first_tap, columns, window.kernel[2]), outputs.capacity + 1)

    def downsampled(self, window: Window, capacity: int) -> "SortedSites":
        shape = window.output_shape(self.shape)
        ends, reached = [], self.keys != NO_SITE
        for position, size, k, s, p in zip(self.coordinates(), shape, *window, strict=True):
            # On each axis, the first and last window that a site lies in. There are at most two.
            first, last = ((position + (p - k + s)) // s).clamp(min=0), ((position + p) // s).clamp(max=size - 1)
            ends.append(torch.stack([first, last] if k > s else [last]))
            reached &= first <= last
        x, y, z = ends
        keys = encode(shape, x[:, None, None], y[:, None], z).where(reached, NO_SITE).flatten().sort().values
        positions, real, total = compact(run_starts(keys), capacity)
        return SortedSites(shape, capacity, keys[positions].where(real, NO_SITE), total.clamp(max=capacity), total)

    def dense_rows(self) -> Tensor:
        rows = find_rows(self.keys, self._columns(self.shape), self.keys.new_zeros(1), self.shape[2])
        return rows[1:].clone().view(self.shape)  # A copy, since TensorRT wants its address aligned.

    def _columns(self, extent: Triple) -> Tensor:
        """The keys of the bottom layer of a box in the grid's corner."""
        x, y, z = (torch.arange(n, dtype=torch.int32, device=self.keys.device) for n in extent)
        return encode(self.shape, x[:, None], y, z[:1]).flatten()
