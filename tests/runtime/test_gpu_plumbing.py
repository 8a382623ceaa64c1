"""The GPU-only branches, with test doubles for CUDA graphs and device memory."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import torch

from bevperc.runtime import transfer
from bevperc.runtime.arena import Arena
from bevperc.runtime.capture import capture
from bevperc.tensors import TensorSpec
from tests.helpers import needs_gpu

SPECS = {"rows": TensorSpec("uint8", (2, 999)), "flag": TensorSpec("bool", (1,)), "ids": TensorSpec("int64", (3,))}


@pytest.mark.parametrize("fails", [False, True])
def test_capture_follows_a_warm_up_and_says_when_it_fails(monkeypatch, caplog, fails):
    events = []

    @contextmanager
    def recording(*arguments, **options):
        events.append("begin")
        yield
        if fails:
            raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(torch.cuda, "CUDAGraph", mock.create_autospec(torch.cuda.CUDAGraph))
    monkeypatch.setattr(torch.cuda, "graph", mock.create_autospec(torch.cuda.graph, side_effect=recording))
    replay = capture(lambda: events.append("compute"), stream=mock.Mock())
    assert events == ["compute", "compute", "begin", "compute"]
    assert replay is (None if fails else torch.cuda.CUDAGraph.return_value.replay)
    assert ("plain launches" in caplog.text) == fails


@needs_gpu
def test_the_gpu_still_works_after_a_real_capture_fails(device):
    total, stream = torch.zeros(1, device=device), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        assert capture(lambda: total.add_(1).item(), stream) is None
        assert total.add_(1).item() == 3


def test_an_arena_is_aligned_and_its_tensors_do_not_overlap():
    arena = Arena(SPECS, "cpu")
    for tensor in arena.tensors.values():
        assert (tensor.data_ptr() - arena.bytes.data_ptr()) % 256 == 0
        assert not tensor.any()
        tensor.fill_(1)


def test_arrays_go_through_the_host_and_tensors_straight_to_the_device(monkeypatch):
    monkeypatch.setattr(transfer, "Arena", lambda specs, device, pinned=False: Arena(specs, "cpu"))
    staged = transfer.Transfer(SPECS, torch.device("cuda"))
    rows = [torch.full((999,), 7, dtype=torch.uint8), np.full(999, 9, np.uint8)]
    staged.upload({"rows": rows, "flag": np.array([True]), "ids": np.array([4, 5])})
    assert not staged.on_host.tensors["rows"][0].any()
    back = staged.download()
    assert (back["rows"].mean(1).tolist(), back["flag"], back["ids"].tolist()) == ([7, 9], True, [4, 5, 0])
