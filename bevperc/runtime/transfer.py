"""A frame's way to the device and back. On the CPU, the host's buffers are the device's."""

import numpy as np
import torch
from torch import Tensor

from bevperc.models.base import Feed
from bevperc.runtime.arena import Arena
from bevperc.sensors.copying import copy_each, row_pieces
from bevperc.tensors import Specs

LARGE_BYTES = 2**18  # Below this, a copy costs less than asking for it.


class Transfer:
    def __init__(self, specs: Specs, device: torch.device) -> None:
        self.on_device = Arena(specs, device)
        self.on_host = self.on_device if device.type == "cpu" else Arena(specs, "cpu", pinned=True)
        self._arrays = {name: tensor.numpy() for name, tensor in self.on_host.tensors.items()}
        self._large = {name for name, array in self._arrays.items() if array.nbytes > LARGE_BYTES}
        self._small_bytes = min((self.on_host.starts[name] for name in self._large), default=len(self.on_host.bytes))

    def upload(self, feed: Feed) -> None:
        """Each large piece leaves while the next is being filled. The small ones then go together."""
        from_gpu: list[tuple[Tensor, Tensor]] = []
        copies, spans = [], []
        for name, value in feed.items():
            for row, part in enumerate(value) if isinstance(value, list) else [(..., value)]:
                if part is None:
                    continue
                corner, staged = tuple(map(slice, part.shape)), self._arrays[name][row]
                if isinstance(part, Tensor):
                    from_gpu.append((self.on_device.tensors[name][row][corner], part))
                elif name in self._large:
                    start = self.on_host.starts[name] + (row * staged.nbytes if isinstance(row, int) else 0)
                    for lines in row_pieces(part):  # Whole ones are contiguous, so they go in one transfer.
                        copies.append((staged[corner][lines], part[lines]))
                        spans.append((start + lines.start * staged.strides[0], start + lines.stop * staged.strides[0]))
                else:
                    np.copyto(staged[corner], part)
        for index in copy_each(copies):
            self._send(*spans[index])
        self._send(0, self._small_bytes)
        for target, source in from_gpu:
            target.copy_(source)

    def download(self) -> dict[str, np.ndarray]:
        """Waits for the current stream, and returns copies."""
        if self.on_host is not self.on_device:
            self.on_host.bytes.copy_(self.on_device.bytes)
        return {name: array.copy() for name, array in self._arrays.items()}

    def _send(self, start: int, end: int) -> None:
        if self.on_host is not self.on_device:
            self.on_device.bytes[start:end].copy_(self.on_host.bytes[start:end], non_blocking=True)
