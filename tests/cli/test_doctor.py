import json
import os
from dataclasses import replace

import pytest

from bevperc.doctor import backends
from bevperc.doctor.backends import Choice, try_backend
from bevperc.doctor.machine import Machine

SOUND = {
    "libraries": {"onnxruntime-gpu": "1.32.0", "tensorrt_cu13": "11.4.0"},
    "gpus": ["A test GPU"],
    "driver_cuda": "13.1",
    "torch_cuda": "13.0",
    "onnxruntime_cuda": "13.0",
    "has_compiler": True,
    "unusable": None,
}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        ({"driver_cuda": "12.8"}, ["driver supports up to 12.8", "install tensorrt-cu12"]),
        ({"onnxruntime_cuda": "12.2"}, ["onnxruntime-gpu for CUDA 13"]),
        ({"libraries": {"onnxruntime": "1", "onnxruntime-gpu": "1"}}, ["Uninstall both"]),
        ({"has_compiler": False, "unusable": "it is too old"}, ["it is too old", "Install gcc"]),
        ({"has_compiler": False, "gpus": [], "driver_cuda": None}, []),
    ],
)
def test_what_is_wrong_with_a_machine(change, expected):
    problems = replace(Machine.here(), **SOUND | change).problems()
    assert all(words in problem for words, problem in zip(expected, problems, strict=True))


def crash(*arguments):
    os._exit(9)


def test_a_backend_that_crashes_is_reported(monkeypatch, tmp_path):
    monkeypatch.setattr(backends, "_try_bundle", crash)
    assert try_backend(Choice("torch"), "cpu", [tmp_path], tmp_path) == [(False, "its process crashed")]


@pytest.mark.long
def test_each_installed_backend_is_tried(bevperc, tmp_path, cache):
    printed = bevperc("doctor", "--device", "cpu", "--json", "report.json")
    trials = json.loads((tmp_path / "report.json").read_text())["trials"]
    assert [(trial["backend"], "agrees" in trial["text"]) for trial in trials[::2]] == [
        ("tensorrt-rtx", False),
        ("torch", True),
        ("onnxruntime", True),
    ]
    assert "ran none, for lack of a GPU" in printed
    assert str(tmp_path) not in printed and not cache.exists()
