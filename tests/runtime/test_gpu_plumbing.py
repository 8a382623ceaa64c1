"""The GPU-only branches, with test doubles for CUDA graphs and device memory."""

from concurrent.futures import Future
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

from bevperc.runtime import transfer
from bevperc.runtime.arena import Arena
from bevperc.runtime.capture import capture
from bevperc.sensors import copying
from bevperc.sensors.arrays import to_device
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
    graph = capture(lambda: events.append("compute"), stream=mock.Mock())
    assert events == ["compute", "compute", "begin", "compute"]
    assert graph is (None if fails else torch.cuda.CUDAGraph.return_value)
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


def test_large_pieces_leave_one_by_one_and_the_rest_together(monkeypatch):
    monkeypatch.setattr(transfer, "Arena", lambda specs, device, pinned=False: Arena(specs, "cpu"))
    specs = SPECS | {"rows": TensorSpec("uint8", (3, 400, 999)), "points": TensorSpec("float32", (99_999, 5))}
    staged, sent = transfer.Transfer(specs, torch.device("cuda")), []
    send = staged._send
    staged._send = lambda start, end: sent.append(end - start) or send(start, end)
    rows = [np.full((400, 999), 7, np.uint8), None, np.full((300, 900), 9, np.uint8)]
    staged.upload({"rows": rows, "points": np.ones((10, 5)), "flag": np.array([True])})
    assert sent == [400 * 999, 300 * 999, 10 * 5 * 4, 2 * 256]
    back = staged.download()
    assert back["rows"].sum((1, 2)).tolist() == [7 * 400 * 999, 0, 9 * 300 * 900]
    assert (back["points"].sum(), back["flag"]) == (50, True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "layout",
    [
        lambda array: array[:, ::-1],
        lambda array: array.T.copy().T,
        lambda array: array.astype(">f4"),
        lambda array: np.frombuffer(array.tobytes()).reshape(array.shape),
        lambda array: np.rec.fromarrays([array, array[:, 0]], [("xyz", "f4", 3), ("ring", "u2")])["xyz"],
    ],
    ids=["reversed", "column by column", "big-endian", "read-only", "a field of packed records"],
)
def test_any_layout_can_be_staged(layout):
    source = layout(np.arange(12.0).reshape(4, 3))
    assert to_device(source, torch.device("cpu")).tolist() == source.tolist()


def test_a_copy_does_not_wait_for_helpers_that_get_no_core(monkeypatch):
    stalled = SimpleNamespace(submit=lambda *call: Future())
    monkeypatch.setattr(copying, "_helpers", lambda process: stalled)
    source = np.random.default_rng(0).integers(0, 256, (901, 1600, 7), np.uint8)
    assert len(copying.row_pieces(source)) > 2
    np.testing.assert_array_equal(to_device(source, torch.device("cpu")), source)
