"""A frame's one upload and one download. On the CPU, the host's buffers are the device's."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from bevperc.models.base import Feed
from bevperc.runtime.arena import Arena
from bevperc.tensors import Specs

COPY_THREADS = 6  # One thread fills pinned memory at a fraction of the bus's speed.
LARGE_BYTES = 2**20


class Transfer:
    def __init__(self, specs: Specs, device: torch.device) -> None:
        self.on_device = Arena(specs, device)
        self.on_host = self.on_device if device.type == "cpu" else Arena(specs, "cpu", pinned=True)
        self._copiers = ThreadPoolExecutor(min(COPY_THREADS, torch.get_num_threads()))
        self._arrays = {name: tensor.numpy() for name, tensor in self.on_host.tensors.items()}

    def upload(self, feed: Feed) -> None:
        from_gpu: list[tuple[Tensor, Tensor]] = []
        copies, end = [], 0
        for name, value in feed.items():
            rows = [((row,), part) for row, part in enumerate(value)] if isinstance(value, list) else [((), value)]
            for row, part in rows:
                if part is None:
                    continue
                corner = (*row, *map(slice, part.shape))
                if isinstance(part, Tensor):
                    from_gpu.append((self.on_device.tensors[name][corner], part))
                    continue
                if part.nbytes > LARGE_BYTES:
                    copies.append(self._copiers.submit(np.copyto, self._arrays[name][corner], part))
                else:
                    np.copyto(self._arrays[name][corner], part)
                end = max(end, self.on_host.starts[name] + self._arrays[name][: len(value)].nbytes)
        for copy in copies:
            copy.result()
        if self.on_host is not self.on_device:
            self.on_device.bytes[:end].copy_(self.on_host.bytes[:end], non_blocking=True)
        for target, source in from_gpu:
            target.copy_(source)

    def download(self) -> dict[str, np.ndarray]:
        """Waits for the current stream, and returns copies."""
        if self.on_host is not self.on_device:
            self.on_host.bytes.copy_(self.on_device.bytes)
        return {name: array.copy() for name, array in self._arrays.items()}
