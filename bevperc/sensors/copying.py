"""Copying large host arrays on several cores, at no risk of being slower than on one.

PyTorch's own copy waits for a thread on every core, so one busy core stalls it for whole time slices.
"""

import functools
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

HELPERS = 3
PIECE_BYTES = 2**21


def row_pieces(array: np.ndarray) -> list[slice]:
    """Equal runs of its rows, none much larger than a piece."""
    count = min(max(round(array.nbytes / PIECE_BYTES), 1), len(array))
    return [slice(index * len(array) // count, (index + 1) * len(array) // count) for index in range(count)]


def copy_each(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> Iterator[int]:
    """Copies each source to its target, and yields their indices in order as they are done.

    The caller does every copy that no helper has begun, so it never waits for one to wake.
    """
    helped = [_helpers(os.getpid()).submit(np.copyto, *pair) for pair in pairs[1:]]
    for index, (pair, future) in enumerate(zip(pairs, [None, *helped], strict=False)):
        if future is None or future.cancel():
            np.copyto(*pair)
        else:
            future.result()
        yield index


@functools.cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads."""
    return ThreadPoolExecutor(HELPERS, "bevperc-copy")
