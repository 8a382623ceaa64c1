"""Building runs on the real TensorRT-RTX. Loading and running need a GPU, so they use the test double."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest
import torch

from bevperc import Engine
from bevperc.backends import select_backend
from bevperc.backends.cutting import cut
from bevperc.backends.engine_cache import cached
from bevperc.backends.tensor_rt import TensorRT
from bevperc.bundle import Bundle
from bevperc.errors import BackendError
from bevperc.runtime.executor import Executor
from bevperc_plugins.tensorrt import register
from tests.doubles.tensorrt import make_double
from tests.helpers import assert_close, frames_for, match, needs_interpreter

lean = pytest.importorskip("tensorrt_lean")
rtx = pytest.importorskip("tensorrt_rtx")
ONLY_IN_RTX = ("create_runtime_cache", "set_runtime_cache")
CPU = torch.device("cpu")


@pytest.fixture
def trt(monkeypatch):
    # The double shares the lean bindings' registry, which takes each creator only once.
    monkeypatch.setattr("bevperc.backends.tensor_rt.register", lambda _, device_type: register(lean, device_type))
    return make_double(lean, rtx)


def open_engine(bundle, trt, plugins=False):
    return Engine(bundle, TensorRT("tensorrt", trt, CPU, plugins=plugins))


def test_the_double_keeps_to_the_real_names_and_parameters(trt):
    for double in trt.control.classes:
        for real in filter(None, (getattr(module, double.__name__, None) for module in (lean, rtx))):
            for name, member in vars(double).items():
                if not name.startswith("_") and (real.__module__.startswith(rtx.__name__) or name not in ONLY_IN_RTX):
                    documented = getattr(real, name).__doc__
                    parameters = (
                        member.__code__.co_varnames[1 : member.__code__.co_argcount] if callable(member) else ()
                    )
                    assert all(re.search(rf"\b{parameter}: ", documented) for parameter in parameters), name
        assert hasattr(rtx, double.__name__)


def test_rtx_builds_every_dense_piece(bundle):
    opened = Bundle(bundle)
    engines = select_backend("tensorrt-rtx", "cpu", only_to_build=True).build(opened)
    graphs = [onnx.load(bundle / stage.file) for stage in opened.manifest.stages]
    assert len(set(engines)) == sum(isinstance(part, onnx.ModelProto) for graph in graphs for part in cut(graph))
    assert all(engine.stat().st_size > 1000 for engine in engines)


def test_rtx_failure_passes_on_its_message_with_the_stage(v2_bundle):
    backend = select_backend("tensorrt-rtx", "cpu", only_to_build=True)
    piece = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18]> g (float[2, 2] x) => (float y) { y = Det(x) }'
    )
    with pytest.raises(BackendError, match=r"(?s)tensorrt-rtx could not parse decoder: .*Det"):
        backend.load_piece(Bundle(v2_bundle).manifest.stages[1], piece)


@pytest.mark.parametrize("plugins", [pytest.param(True, marks=needs_interpreter), False])
def test_frames_match_pytorch(v2_bundle, trt, plugins):
    with open_engine(v2_bundle, trt, plugins) as engine, Engine(v2_bundle, "torch", device="cpu") as reference:
        for frame in frames_for(v2_bundle, 2, seed=1):
            match(reference.run(frame).boxes, engine.run(frame).boxes)
    assert trt.control.builds == (2 if plugins else 4)
    assert bool(trt.control.enqueues) == plugins


@pytest.mark.parametrize("plugins", [pytest.param(True, marks=needs_interpreter), False])
def test_bevfusion_matches_pytorch(fusion_bundle, trt, plugins, monkeypatch):
    monkeypatch.setattr("bevperc.verification.stages.FRAMES", 0 if plugins else 1)  # The interpreter is slow.
    (frame,) = frames_for(fusion_bundle, 1)
    expected = Engine(fusion_bundle, "torch", device="cpu").run(frame)
    assert_close(expected, open_engine(fusion_bundle, trt, plugins).run(frame))
    assert trt.control.build_enqueues == (1 + 21 if plugins else 0)
    assert trt.control.enqueues == 3 * trt.control.build_enqueues  # The first check runs a frame twice.


def test_engines_are_built_and_checked_once(v2_bundle, trt, caplog):
    caplog.set_level("INFO", "bevperc")
    for _ in range(2):
        open_engine(v2_bundle, trt)
    assert trt.control.builds == 4
    assert caplog.text.count("Checking the new engines") == 1


def test_a_miscompiled_engine_is_refused_every_time(v2_bundle, trt):
    trt.control.tamper = lambda known: known.get("next_bank_features", torch.ones(1)).mul_(1.01)
    for _ in range(2):
        with pytest.raises(BackendError, match="decoder diverges from PyTorch on frame 0"):
            open_engine(v2_bundle, trt)


def test_what_is_rebuilt(v2_bundle, trt, cache):
    def builds_after(change):
        change()
        trt.control.builds = 0
        open_engine(v2_bundle, trt)
        return trt.control.builds

    assert builds_after(lambda: None) == 4
    engine = next(cache.rglob("*.engine"))
    assert builds_after(lambda: engine.write_bytes(engine.read_bytes()[:-9])) == 1
    assert builds_after(lambda: setattr(trt.control, "stale_loads", 1)) == 1
    assert builds_after(lambda: setattr(trt, "__version__", "12.0.0")) == 4


def test_build_failure_passes_on_the_log(v2_bundle, trt, cache):
    trt.control.build_error = "out of memory"
    with pytest.raises(BackendError, match="tensorrt could not build image_encoder: out of memory"):
        open_engine(v2_bundle, trt)
    assert not list(cache.rglob("*.engine"))


def test_failed_execution_is_an_error(v2_bundle, trt):
    engine = open_engine(v2_bundle, trt)
    trt.control.execute_fails = True
    with pytest.raises(BackendError, match="could not run image_encoder"):
        engine.run(frames_for(v2_bundle, 1)[0])


def test_a_cache_that_cannot_be_written_says_how_to_move_it(v2_bundle, trt, cache):
    cache.touch()
    with pytest.raises(BackendError, match="Set BEVPERC_CACHE"):
        open_engine(v2_bundle, trt)


def test_a_view_at_an_odd_address_is_bound_as_a_copy(v2_bundle, trt):
    piece = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18]> g (int32[2] x) => (int32[2] y) { y = Neg(x) }'
    )
    run = TensorRT("tensorrt", trt, CPU, plugins=False).load_piece(Bundle(v2_bundle).manifest.stages[1], piece)
    numbers = torch.arange(70, dtype=torch.int32)
    assert [run({"x": numbers[first : first + 2]})["y"][1].item() for first in range(65)] == list(range(-1, -66, -1))
    context = trt.Runtime(None).deserialize_cuda_engine(piece.SerializeToString()).create_execution_context()
    assert not context.set_tensor_address("x", numbers[1:].data_ptr())


def test_engines_that_go_wrong_only_when_chained_are_refused(v2_bundle, trt, monkeypatch):
    run = Executor.run

    def spoiled(self, *arguments):
        results = run(self, *arguments)
        return results | {"scores": results["scores"] + (self.backend.name == "tensorrt")}

    monkeypatch.setattr(Executor, "run", spoiled)
    with pytest.raises(BackendError, match="in a whole frame, scores differs"):
        open_engine(v2_bundle, trt)


def test_later_builds_reuse_the_timings(v2_bundle, trt):
    open_engine(v2_bundle, trt)
    assert trt.control.timings_reused == trt.control.builds - 1


def test_rtx_keeps_the_kernels_that_it_compiled(v2_bundle, trt, cache):
    if trt.__version__.startswith("10."):
        pytest.skip("The double then has TensorRT 10's parser, which RTX does not")

    def reused():
        trt.control.kernels_reused = 0
        Engine(v2_bundle, TensorRT("tensorrt-rtx", trt, CPU, plugins=False)).run(frames_for(v2_bundle, 1)[0])
        return trt.control.kernels_reused

    assert (reused(), reused()) == (0, 4)
    next(cache.rglob("*.kernels")).write_bytes(b"kern")
    assert (reused(), reused()) == (3, 4)


def test_of_workers_that_start_together_one_builds(cache):
    builds = []

    def build():
        builds.append(time.sleep(0.1))
        return b"engine"

    with ThreadPoolExecutor(4) as pool:
        engines = list(pool.map(lambda _: cached(cache / "engines/a.engine", build), range(4)))
    assert (engines, len(builds)) == ([b"engine"] * 4, 1)


@pytest.mark.parametrize(
    ("failure", "ends_on", "steps"), [("build_error_with_plugins", "tensorrt", 1), ("build_error", "torch", 2)]
)
def test_auto_goes_on_to_the_next_backend_and_says_so(v2_bundle, trt, monkeypatch, caplog, failure, ends_on, steps):
    monkeypatch.setattr(
        "bevperc.backends.selection.select_backend",
        lambda name, device, plugins=True: (
            select_backend(name, "cpu") if name == "torch" else TensorRT("tensorrt", trt, CPU, plugins=plugins)
        ),
    )
    setattr(trt.control, failure, "no tactic")
    assert Engine(v2_bundle).backend == ends_on
    assert "Going on to tensorrt without plugins, because tensorrt with plugins failed" in caplog.text
    assert caplog.text.count("Going on") == steps
    with pytest.raises(BackendError, match="no tactic"):
        Engine(v2_bundle, "tensorrt")


def test_tensorrt_10_gets_its_layer_norms_written_out(v2_bundle, trt):
    trt.__version__ = "10.3.0"
    (frame,) = frames_for(v2_bundle, 1)
    match(Engine(v2_bundle, device="cpu").run(frame).boxes, open_engine(v2_bundle, trt).run(frame).boxes)


@pytest.mark.parametrize("version", ["10.3.0", "11.4.0"])
def test_no_stage_has_a_layer_that_the_headers_rule_out(bundle, trt, version):
    trt.__version__ = version
    assert TensorRT("tensorrt", trt, CPU, plugins=True).build(Bundle(bundle))
