"""Feeding a sequence, and the order in which the two branches' streams wait for each other."""

import threading
import weakref
from contextlib import contextmanager
from dataclasses import replace

import pytest
import torch

from benchmarks.launches import count_products
from benchmarks.tracing import trace
from bevperc import Engine
from bevperc.backends.pytorch import PyTorch
from bevperc.errors import FrameError
from bevperc.models.bevfusion.camera import DepthNet
from bevperc.models.bevfusion.fuser_heads import FuserHeads
from bevperc.models.bevfusion.preparation import PoolIndex
from bevperc.models.loading import load_config
from bevperc.runtime.pipeline import one_ahead, one_behind
from tests.helpers import (
    TINY_ALTERNATIVE,
    assert_identical,
    frames_for,
    fusion_config,
    needs_interpreter,
    sparse4d_config,
)


def test_run_all_equals_run_even_if_the_source_reuses_its_arrays(bundle, device):
    frames, (buffer,) = frames_for(bundle, 4), frames_for(bundle, 1)

    def refilled():
        for frame in frames:
            for name, camera in frame.cameras.items():
                buffer.cameras[name].image[:], buffer.cameras[name].extrinsics[:] = camera.image, camera.extrinsics
            yield replace(frame, cameras=buffer.cameras)
        yield replace(frames[0], pose=None)

    with Engine(bundle, device=device.type) as engine:
        results = engine.stream().run_all(refilled())
        for frame, result in zip(frames, results, strict=False):
            assert_identical(engine.run(frame).boxes, result.boxes)
        with pytest.raises(FrameError, match="pose"):
            next(results)


def test_the_next_frame_is_prepared_while_this_one_is_in_use():
    prepared = [threading.Event() for _ in range(3)]
    ready = one_ahead(range(3), lambda index: prepared[index].set() or index)
    assert next(ready) == 0
    assert prepared[1].wait(60)
    assert not prepared[2].is_set()
    assert list(ready) == [1, 2]


@pytest.mark.parametrize(("source", "prepare"), [(lambda n: 1 // n, int), (int, lambda n: 1 // n)])
def test_an_error_comes_after_the_frames_before_it(source, prepare):
    ready = one_ahead(map(source, [1, 1, 0]), prepare)
    assert [next(ready), next(ready)] == [1, 1]
    with pytest.raises(ZeroDivisionError):
        next(ready)


@needs_interpreter
def test_the_lidar_branch_has_its_own_stream_until_the_fuser(fusion_bundle, monkeypatch):
    """On test doubles for CUDA's streams."""
    events, current = [], ["main"]

    class Stream:
        def __init__(self, device, name="side"):
            self.device, self.name = device, name

        def wait_stream(self, other):
            events.append(f"{self.name} waits for {other.name}")

    @contextmanager
    def on_stream(stream):
        current.append(stream.name)
        yield
        current.pop()

    class Noting(PyTorch):
        active = staticmethod(torch.no_grad)

        def load(self, bundle):
            def noted(name, run):
                return lambda tensors: events.append(f"{name} on {current[-1]}") or run(tensors)

            runners = {name: noted(name, run) for name, run in super().load(bundle).items()}
            self.stream = Stream(None, "main")
            return runners

    monkeypatch.setattr(torch.cuda, "Stream", Stream)
    monkeypatch.setattr(torch.cuda, "stream", on_stream)
    monkeypatch.setattr("bevperc.runtime.executor.capture", lambda compute, stream: None)
    Engine(fusion_bundle, Noting(torch.device("cpu"), compiled=False)).run(frames_for(fusion_bundle, 1)[0])
    assert events == [
        "side waits for main",
        *(f"{stage} on main" for stage in ("image_encoder", "depth_net", "bev_pool")),
        "lidar_encoder on side",
        "main waits for side",
        "fuser_heads on main",
        "main waits for side",
    ]


def test_a_task_in_the_background_reports_its_error_even_if_it_is_the_last():
    done = []
    with pytest.raises(ZeroDivisionError), one_behind() as meanwhile:
        meanwhile(lambda: done.append(1))
        meanwhile(lambda: 1 // 0)
    assert done == [1]


def test_the_pooling_index_is_built_only_when_the_calibration_changes(fusion_bundle, monkeypatch):
    first, moved = frames_for(fusion_bundle, 2)
    same = replace(moved, cameras=first.cameras)
    masked = replace(moved, cameras=moved.cameras | {"back": None})
    expected = [Engine(fusion_bundle, device="cpu").run(frame) for frame in (same, moved, masked)]
    built, forward = [], PoolIndex.forward
    monkeypatch.setattr(PoolIndex, "forward", lambda self, **given: built.append(1) or forward(self, **given))
    engine = Engine(fusion_bundle, device="cpu")
    engine.run(first)
    for frame, result, count in zip((same, moved, masked), expected, (1, 2, 3), strict=True):
        assert_identical(engine.run(frame).map, result.map)
        assert len(built) == count


def test_a_tensor_is_let_go_after_its_last_reader(fusion_bundle, monkeypatch):
    images, alive = [], []
    monkeypatch.setattr("bevperc.backends.pytorch.in_chunks", lambda run, *_: run)  # As on a GPU.
    for stage, note in (
        (DepthNet, lambda inputs: images.extend(map(weakref.ref, inputs))),
        (FuserHeads, lambda _: alive.extend(each() is not None for each in images)),
    ):
        monkeypatch.setattr(
            stage, "__call__", lambda self, note=note, **given: note(given.values()) or self.forward(**given)
        )
    Engine(fusion_bundle, "torch", device="cpu").run(frames_for(fusion_bundle, 1)[0])
    assert alive == [False, False]


@pytest.mark.parametrize("config", [sparse4d_config(), fusion_config(), fusion_config(TINY_ALTERNATIVE)])
def test_a_frame_traces_on_fake_tensors(config):
    assert all(step.launches for step in trace(config).values())


def test_the_published_models_launch_little():
    sparse4d, fusion = (trace(load_config(preset)) for preset in ("sparse4d-v3-r50", "bevfusion-det"))
    assert sparse4d["prepare"].launches <= 2
    assert count_products(sparse4d["decoder"]) <= 135
    assert sum(step.launches for step in fusion.values() if step.prepares) <= 90
