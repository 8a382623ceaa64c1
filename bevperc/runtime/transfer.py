"""A frame's way to the device and back. On the CPU, the host's buffers are the device's."""

import numpy as np
import torch
from torch import Tensor

from bevperc.models.base import Feed
from bevperc.runtime.arena import Arena
from bevperc.sensors.arrays import as_tensor
from bevperc.tensors import Specs

LARGE_BYTES = 2**18  # Below this, a copy costs less than asking for it.


class Transfer:
    def __init__(self, specs: Specs, device: torch.device) -> None:
        self.on_device = Arena(specs, device)
        self.on_host = self.on_device if device.type == "cpu" else Arena(specs, "cpu", pinned=True)
        self._arrays = {name: tensor.numpy() for name, tensor in self.on_host.tensors.items()}
        self._large = {name for name, array in self._arrays.items() if array.nbytes > LARGE_BYTES}
        small_bytes = min((self.on_host.starts[name] for name in self._large), default=len(self.on_host.bytes))
        self._small = self.on_device.bytes[:small_bytes], self.on_host.bytes[:small_bytes]

    def upload(self, feed: Feed) -> None:
        """Each large piece leaves while the next is being filled. The small ones then go together."""
        from_gpu: list[tuple[Tensor, Tensor]] = []
        for name, value in feed.items():
            rows = [((row,), part) for row, part in enumerate(value)] if isinstance(value, list) else [((), value)]
            for row, part in rows:
                if part is None:
                    continue
                corner = (*row, *map(slice, part.shape))
                if isinstance(part, Tensor):
                    from_gpu.append((self.on_device.tensors[name][corner], part))
                elif name in self._large:
                    # PyTorch copies on several threads. On an H100's host that took under half of NumPy's time.
                    self.on_host.tensors[name][corner].copy_(as_tensor(part))
                    lines = (*row, slice(len(part)))  # Whole ones are contiguous, so they go in one copy.
                    self._send(self.on_device.tensors[name][lines], self.on_host.tensors[name][lines])
                else:
                    np.copyto(self._arrays[name][corner], part)
        self._send(*self._small)
        for target, source in from_gpu:
            target.copy_(source)

    def download(self) -> dict[str, np.ndarray]:
        """Waits for the current stream, and returns copies."""
        if self.on_host is not self.on_device:
            self.on_host.bytes.copy_(self.on_device.bytes)
        return {name: array.copy() for name, array in self._arrays.items()}

    def _send(self, target: Tensor, staged: Tensor) -> None:
        if self.on_host is not self.on_device:
            target.copy_(staged, non_blocking=True)
