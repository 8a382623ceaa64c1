import sys
from types import SimpleNamespace

import pytest
import torch

from bevperc import Engine
from bevperc.backends import select_backend, selection
from bevperc.errors import BackendError


@pytest.fixture
def machine(monkeypatch):
    """Pretends to have a GPU of some compute capability, or none, and some TensorRT packages."""

    def pretend(capability=None, *packages):
        fakes = {
            "is_available": lambda: capability is not None,
            "current_device": lambda: 0,
            "device_count": lambda: 1,
            "get_device_capability": lambda _: capability,
            "get_device_name": lambda _: "Test GPU",
            "Stream": lambda _: SimpleNamespace(cuda_stream=1),
        }
        for name, fake in fakes.items():
            monkeypatch.setattr(torch.cuda, name, fake)
        monkeypatch.setattr(selection, "GPU_DEVICE_FILES", ())
        monkeypatch.setattr(selection, "TensorRT", lambda name, trt, device, plugins: SimpleNamespace(**locals()))
        for name in ("tensorrt", "tensorrt_rtx"):
            bindings = SimpleNamespace(__version__="10.3.0", ComputeCapability=SimpleNamespace(SM86=86))
            monkeypatch.setitem(sys.modules, name, bindings if name in packages else None)

    return pretend


@pytest.mark.parametrize(
    ("has", "name", "device_type"),
    [
        ([None, "tensorrt"], "onnxruntime", "cpu"),
        ([(8, 6), "tensorrt", "tensorrt_rtx"], "tensorrt", "cuda"),
        ([(8, 6), "tensorrt_rtx"], "tensorrt-rtx", "cuda"),
        ([(9, 0), "tensorrt_rtx"], "torch", "cuda"),
    ],
)
def test_auto_takes_the_fastest(machine, caplog, has, name, device_type):
    machine(*has)
    backend = select_backend()
    assert (backend.name, backend.device.type) == (name, device_type)
    assert not caplog.text


def test_only_standard_tensorrt_uses_plugins(machine):
    machine((8, 6), "tensorrt", "tensorrt_rtx")
    assert select_backend("tensorrt").plugins
    assert not select_backend("tensorrt", plugins=False).plugins
    assert not select_backend("tensorrt-rtx").plugins


def test_an_unusable_gpu_is_reported(machine, monkeypatch, caplog):
    machine((6, 1))
    assert select_backend().device.type == "cpu"
    assert "compute capability is 6.1" in caplog.text
    machine(None)
    monkeypatch.setattr(selection, "GPU_DEVICE_FILES", (__file__,))
    select_backend()
    assert "sees no GPU" in caplog.text


@pytest.mark.parametrize(
    ("has", "asked", "message"),
    [
        ([None], ["tensorrt"], "`tensorrt` extra"),
        ([None, "tensorrt_rtx"], ["tensorrt-rtx"], "needs an NVIDIA GPU"),
        ([(9, 0), "tensorrt_rtx"], ["tensorrt-rtx"], "does not support Test GPU"),
        ([None], ["torch", "cuda"], "Cannot use cuda"),
        ([(9, 0)], ["torch", "cuda:1"], "the last GPU is cuda:0"),
        ([None], ["torch", "gpu"], "no device 'gpu'"),
        ([None], ["trt"], "no backend 'trt'"),
    ],
)
def test_what_is_asked_for_by_name_never_falls_back(machine, has, asked, message):
    machine(*has)
    with pytest.raises(BackendError, match=message):
        select_backend(*asked)


def test_a_cuda_provider_that_does_not_start_is_an_error(v2_bundle, monkeypatch):
    backend = select_backend("onnxruntime", "cpu")
    backend.stream = SimpleNamespace(cuda_stream=0)
    monkeypatch.setattr(backend, "active", torch.no_grad)
    session = SimpleNamespace(disable_fallback=lambda: None, get_providers=lambda: ["CPUExecutionProvider"])
    monkeypatch.setattr("onnxruntime.InferenceSession", lambda *_, **__: session)
    with pytest.raises(BackendError, match="CUDA provider did not start"):
        Engine(v2_bundle, backend)
