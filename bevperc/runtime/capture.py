"""Recording a frame's launches as one CUDA graph."""

import logging
from collections.abc import Callable

import torch

from bevperc.errors import BackendError

logger = logging.getLogger(__name__)

WARM_UP_RUNS = 2  # The first compiles kernels and tunes; the second lets the libraries' workspaces settle.


def capture(
    compute: Callable[[], None], stream: torch.cuda.Stream, sharing: torch.cuda.CUDAGraph | None = None
) -> torch.cuda.CUDAGraph | None:
    """`compute` as a graph, or None if it cannot be recorded. `stream` must be current.

    It reuses the memory of the graph `sharing`, so the two must take turns, and keep no tensor that they allocate.
    """
    for _ in range(WARM_UP_RUNS):
        compute()
    graph = torch.cuda.CUDAGraph()
    try:
        # By default, a CUDA call on any other thread of the caller's program would spoil the recording.
        with torch.cuda.graph(graph, sharing.pool() if sharing else None, stream, capture_error_mode="thread_local"):
            compute()
    except (RuntimeError, BackendError) as error:
        logger.warning("CUDA graph capture failed, so frames run as plain launches, which is slower: %s", error)
        return None
    return graph
