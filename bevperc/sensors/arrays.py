"""Taking a caller's array where it is: in host memory, or on a GPU and perhaps still being written."""

import numpy as np
import torch
from torch import Tensor

from bevperc.errors import FrameError
from bevperc.frame import Array
from bevperc.sensors import values
from bevperc.sensors.copying import copy_each, row_pieces

DLPACK_CUDA = (2, 13)  # Device memory, and managed memory.
DEFAULT_STREAMS = (None, 1, 2)  # In `__cuda_array_interface__`: unstated, legacy and per thread.


def borrow(field: str, value: Array) -> Array:
    """A NumPy array or a GPU tensor on the caller's own memory, which is ready to read."""
    if type(value) is np.ndarray:
        return value
    try:
        if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in DLPACK_CUDA:
            return _from_dlpack(value)
        if hasattr(value, "__cuda_array_interface__"):
            return _from_interface(value)
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise FrameError(f"{field} is a GPU array that PyTorch cannot read ({error}). Give a plain copy.") from error
    return values.on_host(value, field)


def kept(field: str, value: Array) -> Array:
    """As `borrow`, but safe to hold on to: drivers reuse their buffers. What lies in `bytes` cannot change."""
    if isinstance(value, bytes):
        return value
    array = owner = borrow(field, value)
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, bytes):
        return array
    return borrow(field, array.clone()) if isinstance(array, Tensor) else array.copy()


def describe(array: Array) -> str:
    return f"{str(array.dtype).removeprefix('torch.')}{list(array.shape)}"


def is_uint8(array: Array) -> bool:
    return array.dtype == (torch.uint8 if isinstance(array, Tensor) else np.uint8)


def is_floating(array: Array) -> bool:
    return array.is_floating_point() if isinstance(array, Tensor) else array.dtype.kind == "f"


def to_device(array: Array, device: torch.device) -> Tensor:
    """A host array's copy to a GPU is left under way on the current stream, and the array is free again at once."""
    if isinstance(array, Tensor):
        return array.to(device)
    dtype = torch.uint8 if array.dtype == np.uint8 else torch.float32
    staged = torch.empty(array.shape, dtype=dtype, pin_memory=device.type == "cuda")
    target = staged.numpy()
    list(copy_each([(target[rows], array[rows]) for rows in row_pieces(array)]))
    return staged.to(device, non_blocking=True)


def _from_dlpack(value: Array) -> Tensor:
    # The protocol has the producer order its work before our current stream, where a tensor's is already.
    tensor = value.detach() if isinstance(value, Tensor) else torch.from_dlpack(value)
    torch.cuda.current_stream(tensor.device).synchronize()
    return tensor


def _from_interface(value: Array) -> Tensor:
    tensor, stream = torch.as_tensor(value), value.__cuda_array_interface__.get("stream")
    if stream in DEFAULT_STREAMS:  # PyCUDA states none, even while a copy is under way.
        torch.cuda.synchronize(tensor.device)
    else:
        torch.cuda.ExternalStream(stream, tensor.device).synchronize()
    return tensor
