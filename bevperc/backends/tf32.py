"""Real fp32 in PyTorch, also for fp16's sums, whatever the caller has set. TF32 visibly moves boxes."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch


class _Switch:
    """The flags are the whole process's, so the first thread in sets them and the last one out resets them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._undo: Callable[[], None] = lambda: None

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo = _turn_off_tf32()
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo()


def _turn_off_tf32() -> Callable[[], None]:
    # PyTorch 2.9 added a flag per operator. Reading an older flag raises if it disagrees with those.
    backends: Any = torch.backends
    operators = []
    if hasattr(backends, "fp32_precision"):
        cudnn, mkldnn = backends.cudnn, backends.mkldnn
        operators = [backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv]
    matmul, convolution = "highest", True
    with suppress(RuntimeError):
        matmul = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        convolution = backends.cudnn.allow_tf32

    undo = ExitStack()  # Undone in reverse: the older flags first, since setting them overwrites the newer.
    for operator in operators:
        undo.callback(setattr, operator, "fp32_precision", operator.fp32_precision)
    undo.callback(torch.set_float32_matmul_precision, matmul)
    undo.callback(setattr, backends.cudnn, "allow_tf32", convolution)
    for flag in ("allow_fp16_reduced_precision_reduction", "allow_fp16_accumulation"):
        undo.callback(setattr, backends.cuda.matmul, flag, getattr(backends.cuda.matmul, flag))
        setattr(backends.cuda.matmul, flag, False)

    torch.set_float32_matmul_precision("highest")
    backends.cudnn.allow_tf32 = False
    for operator in operators:
        operator.fp32_precision = "ieee"
    return undo.close


_switch = _Switch()


@contextmanager
def without_tf32(device: torch.device) -> Iterator[None]:
    with _switch, torch.autocast(device.type, enabled=False):
        yield
