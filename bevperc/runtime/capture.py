"""Recording a frame's launches as one CUDA graph."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from bevperc.errors import BackendError

logger = logging.getLogger(__name__)

WARM_UP_RUNS = 2  # The first compiles kernels and tunes; the second lets the libraries' workspaces settle.
ALLOCATOR_VARIABLES = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")


def capture(
    compute: Callable[[], None], stream: torch.cuda.Stream, sharing: torch.cuda.CUDAGraph | None = None
) -> torch.cuda.CUDAGraph | None:
    """`compute` as a graph, or None if it cannot be recorded. `stream` must be current.

    It reuses the memory of the graph `sharing`, so the two must take turns, and keep no tensor that they allocate.
    """
    with _one_growing_segment(stream.device):
        for _ in range(WARM_UP_RUNS):
            compute()
        graph, pool = torch.cuda.CUDAGraph(), sharing.pool() if sharing else None
        try:
            # By default, a CUDA call on any other thread of the caller's program would spoil the recording.
            with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                compute()
        except (RuntimeError, BackendError) as error:
            logger.warning("CUDA graph capture failed, so frames run as plain launches, which is slower: %s", error)
            return None
    return graph


@contextmanager
def _one_growing_segment(device: torch.device) -> Iterator[None]:
    """A graph keeps every segment that it ever used, and PyTorch cannot join two. This lets it grow one instead.

    It leaves alone a user's own allocator settings, and a Jetson, on which it has not been tried.
    """
    configure = getattr(torch._C, "_accelerator_setAllocatorSettings", None)  # It has no public name.
    is_configured = any(name in os.environ for name in ALLOCATOR_VARIABLES)
    if configure is None or is_configured or torch.cuda.get_device_properties(device).is_integrated:
        yield
        return
    configure("expandable_segments:True")
    try:
        yield
    finally:
        configure("expandable_segments:False")
