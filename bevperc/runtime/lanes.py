"""Two CUDA streams, so that the LiDAR branch runs beside the camera branch."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import torch


class Lanes:
    """`side_steps` read only the frame's inputs and each other. `readers` are the other steps that read them."""

    def __init__(self, main: torch.cuda.Stream, side_steps: Collection[str], readers: Collection[str]) -> None:
        self._main, self._side = main, torch.cuda.Stream(main.device)
        self._side_steps, self._readers = side_steps, readers

    @contextmanager
    def frame(self) -> Iterator[None]:
        """The side lane starts after the upload, and the main one ends after it. A graph's capture needs both."""
        self._side.wait_stream(self._main)
        try:
            yield
        finally:
            self._main.wait_stream(self._side)

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        if name in self._readers:
            self._main.wait_stream(self._side)
        with torch.cuda.stream(self._side if name in self._side_steps else self._main):
            yield
