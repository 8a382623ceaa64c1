"""Callers' arrays. Without a GPU, the order of waiting is checked on test doubles."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

from bevperc.errors import FrameError
from bevperc.sensors.arrays import borrow
from tests.helpers import needs_gpu


class OnlyDlpack:
    def __init__(self, array, device=None):
        self.array, self.device = array, device

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device or self.array.__dlpack_device__()


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy, OnlyDlpack])
def test_host_arrays_are_not_copied(wrap):
    array = np.zeros((4, 5), np.float32)
    assert np.shares_memory(borrow("points", wrap(array)), array)


@pytest.fixture
def cuda(monkeypatch):
    doubles = {name: mock.create_autospec(getattr(torch.cuda, name)) for name in ("synchronize", "current_stream")}
    doubles["ExternalStream"] = mock.Mock(return_value=mock.create_autospec(torch.cuda.ExternalStream, instance=True))
    for name, double in doubles.items():
        monkeypatch.setattr(torch.cuda, name, double)
    return SimpleNamespace(**doubles)


@pytest.mark.parametrize("stream", [None, 1, 2, 0x7F00])
def test_the_stream_in_a_cuda_array_interface_is_waited_for(cuda, monkeypatch, stream):
    monkeypatch.setattr(torch, "as_tensor", lambda value: torch.zeros(1))
    tensor = borrow("image", SimpleNamespace(__cuda_array_interface__={"stream": stream}))
    if stream == 0x7F00:
        cuda.ExternalStream.assert_called_once_with(stream, tensor.device)
    assert (cuda.ExternalStream.return_value.synchronize.called, cuda.synchronize.called) == (
        stream == 0x7F00,
        stream != 0x7F00,
    )


def test_with_dlpack_the_stream_that_the_producer_was_given_is_waited_for(cuda, monkeypatch):
    monkeypatch.setattr(torch, "from_dlpack", lambda value: torch.zeros(1))
    borrow("image", OnlyDlpack(np.zeros(1), device=(2, 0)))
    cuda.current_stream.return_value.synchronize.assert_called_once()


def test_a_gpu_array_that_cannot_be_read_is_named():
    read_only = {"shape": (1,), "typestr": "|u1", "data": (0, True), "version": 3}
    with pytest.raises(FrameError, match="image is a GPU array"):
        borrow("image", SimpleNamespace(__cuda_array_interface__=read_only))


@needs_gpu
def test_work_still_queued_on_the_producers_stream_is_seen(device):
    tensor, stream = torch.zeros(1000, device=device), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**8)
        tensor.fill_(1)
    interface = tensor.__cuda_array_interface__ | {"stream": stream.cuda_stream, "version": 3}
    borrowed = borrow("points", SimpleNamespace(__cuda_array_interface__=interface))
    assert borrowed.data_ptr() == tensor.data_ptr()
    assert borrowed.all()
