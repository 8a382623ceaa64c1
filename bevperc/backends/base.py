"""What the runtime asks of a backend."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import torch

from bevperc.bundle import Bundle
from bevperc.tensors import Precision, Runner, TensorSpec


class Backend(ABC):
    name: str
    capturable: bool  # Whether, on a GPU, its runners may be recorded in a CUDA graph.

    def __init__(self, device: torch.device, stream: torch.cuda.Stream | None = None) -> None:
        self.device = device
        # Not the default stream, on which nothing can be captured and TensorRT synchronizes.
        self.stream = stream or (torch.cuda.Stream(device) if device.type == "cuda" else None)

    def __str__(self) -> str:
        return self.name

    @abstractmethod
    def load(self, bundle: Bundle) -> dict[str, Runner]:
        """One runner for each stage, in order. Call it, and the runners, inside `active()`."""

    def arithmetic(self, precision: Precision) -> Precision:
        """What it really computes in, given a bundle of this precision."""
        return precision

    def dtype_of(self, spec: TensorSpec) -> torch.dtype:
        """What its runners take and give for a tensor of the manifest."""
        return spec.torch_dtype

    def build(self, bundle: Bundle) -> list[Path]:
        """Fill the engine cache for the bundle, if this backend has one, and list its engines."""
        return []

    def approval_file(self) -> Path | None:
        """Where to note that the engines last loaded have passed their check. None: they need no check."""
        return None

    @contextmanager
    def active(self) -> Iterator[None]:
        on_gpu = self.stream is not None
        with (
            torch.no_grad(),
            torch.cuda.device(self.device) if on_gpu else nullcontext(),
            torch.cuda.stream(self.stream) if on_gpu else nullcontext(),
        ):
            yield

    def synchronize(self) -> None:
        if self.stream is not None:
            self.stream.synchronize()
