import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from bevperc import BevpercError, Engine
from bevperc.errors import FrameError, OutputError
from bevperc.models.sparse4d.image_encoder import ImageEncoder
from tests.helpers import assert_identical, match, run_program


@pytest.fixture
def engine(v3_bundle):
    with Engine(v3_bundle, "torch", device="cpu") as engine:
        yield engine


def later(frame, seconds, **changes):
    return replace(frame, timestamp=frame.timestamp + seconds, **changes)


def shared_ids(a, b):
    return set(a.boxes.track_ids) & set(b.boxes.track_ids)


@pytest.mark.parametrize("seconds", [0, 0.05, 0.1, 0.5, 2])
def test_history_is_kept_up_to_two_seconds(engine, frames, seconds):
    first = engine.run(replace(frames[0], timestamp=2.4))
    second = engine.run(replace(frames[0], timestamp=2.4 + seconds))
    assert shared_ids(first, second)
    assert not second.warnings


@pytest.mark.parametrize(
    ("seconds", "scene", "call_reset", "warned"),
    [(2.001, None, False, True), (-0.1, None, False, True), (0.5, "next", False, False), (0.5, None, True, False)],
)
def test_after_a_reset_boxes_are_a_fresh_streams_and_ids_are_new(engine, frames, seconds, scene, call_reset, warned):
    earlier = [engine.run(frame) for frame in frames]
    if call_reset:
        engine.reset()
    frame = later(frames[-1], seconds, scene=scene)
    result = engine.run(frame)
    assert_identical(result.boxes, engine.stream().run(frame).boxes, ids=False)
    assert result.boxes.track_ids.min() > max(old.boxes.track_ids.max() for old in earlier)
    assert bool(result.warnings) == warned


@pytest.mark.parametrize(
    ("motion", "warning"),
    [([[1, 0, 0, 30], [0, 1, 0, 0]], "jumped by 30.0 m"), ([[-1, 0, 0, 0], [0, -1, 0, 0]], "turned by 180 degrees")],
)
def test_a_pose_that_jumps_resets_the_stream(engine, frames, motion, warning):
    first = engine.run(frames[0])
    jumped = later(frames[0], 0.1, pose=frames[0].pose @ np.vstack([motion, np.eye(4)[2:]]))
    result = engine.run(jumped)
    assert warning in result.warnings[0]
    assert not shared_ids(first, result)
    assert_identical(result.boxes, engine.stream().run(jumped).boxes, ids=False)


def test_one_stamp_from_the_future_does_not_wedge_the_stream(engine, frames):
    results = [engine.run(frame) for frame in (frames[0], later(frames[1], 1e6), *frames[2:])]
    assert [len(result.warnings) for result in results] == [0, 1, 1, 0]
    assert shared_ids(*results[2:])


def test_only_relative_time_and_pose_matter(engine, frames):
    elsewhere = np.array([[0, -1, 0, 5e5], [1, 0, 0, 4e6], [0, 0, 1, 30], [0, 0, 0, 1]])
    moved = engine.stream()
    for frame in frames:
        match(engine.run(frame).boxes, moved.run(later(frame, -1.7e9, pose=elsewhere @ frame.pose)).boxes)


def test_changed_calibration_takes_effect_at_once(engine, frames):
    before = engine.stream().run(frames[0])
    frames[0].cameras["front"].extrinsics[2, 3] += 0.5
    assert not np.allclose(before.boxes.scores, engine.run(frames[0]).boxes.scores, atol=1e-5)


def test_streams_on_threads_do_not_mix(engine, frames):
    def drive(stream):
        return [stream.run(frame) for frame in frames][-1]

    expected = drive(engine)
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(drive, [engine.stream() for _ in range(3)]):
            assert_identical(expected.boxes, result.boxes)


def test_run_reset_and_close_may_race(engine, frames):
    expected = engine.stream().run(frames[0])
    busy = threading.Barrier(5, timeout=60)

    def until_closed(step):
        step()
        busy.wait()
        with pytest.raises(BevpercError, match="closed"):
            while True:
                step()

    def first_frames():
        assert_identical(engine.stream().run(frames[0]).boxes, expected.boxes)

    steps = [first_frames, lambda: (engine.reset(), engine.run(frames[1])), *[lambda: engine.run(frames[2])] * 2]
    with ThreadPoolExecutor(4) as pool:
        threads = [pool.submit(until_closed, step) for step in steps]
        busy.wait()
        for _ in range(5):
            first_frames()
        engine.close()
        engine.reset()
        for thread in threads:
            thread.result()


@pytest.mark.long
@pytest.mark.parametrize("fixture", ["v2_bundle", "fusion_bundle"])
def test_memory_is_flat_over_5000_frames(request, fixture):
    early, late = map(int, run_program("resident_memory", request.getfixturevalue(fixture), 5000).split())
    assert late - early < 4_500_000  # A kilobyte a frame.


def test_the_caller_owns_its_inputs_and_results(engine, frames):
    other = engine.stream()
    other.run(frames[0])
    first = engine.run(frames[0])
    kept = copy.deepcopy(first)
    frames[0].pose[:] = np.nan
    assert_identical(engine.run(frames[1]).boxes, other.run(frames[1]).boxes)
    assert_identical(first.boxes, kept.boxes)


@pytest.mark.parametrize(
    "convert",
    [
        torch.from_numpy,
        lambda image: image[..., ::-1].copy()[..., ::-1],
        lambda image: np.broadcast_to(image, image.shape),
    ],
    ids=["tensor", "flipped from BGR", "read-only"],
)
@pytest.mark.filterwarnings("error")
def test_image_layouts(engine, frames, convert):
    expected = engine.stream().run(frames[0])
    for camera in frames[0].cameras.values():
        camera.image, camera.intrinsics = convert(camera.image), camera.intrinsics.tolist()
    assert_identical(expected.boxes, engine.run(frames[0]).boxes)


def with_camera(frame, **changes):
    return replace(frame, cameras=frame.cameras | {"left": replace(frame.cameras["left"], **changes)})


BAD_FRAMES = {
    r"timestamp is nan": lambda f: replace(f, timestamp=float("nan")),
    r"timestamp is 1532402927647951": lambda f: replace(f, timestamp=1532402927647951),
    r"timestamp is a float32": lambda f: replace(f, timestamp=np.float32(f.timestamp)),
    r"pose has shape \[3, 4\]": lambda f: replace(f, pose=f.pose[:3]),
    r"pose holds NaN": lambda f: replace(f, pose=f.pose * np.nan),
    r"pose is .* last column": lambda f: replace(f, pose=f.pose.T),
    r"cameras has \['front'\]": lambda f: replace(f, cameras={"front": f.cameras["front"]}),
    r"cameras has .*'roof'": lambda f: replace(f, cameras=f.cameras | {"roof": f.cameras["front"]}),
    r"cameras\['left'\] is ndarray": lambda f: replace(f, cameras=f.cameras | {"left": f.cameras["left"].image}),
    r"'left'\].image is None": lambda f: with_camera(f, image=None),
    r"image is a Tensor that NumPy cannot": lambda f: with_camera(f, image=torch.zeros(1, dtype=torch.bfloat16)),
    r"expected it in the pixels": lambda f: with_camera(
        f, intrinsics=np.diag([1 / 320, 1 / 180, 1]) @ f.cameras["left"].intrinsics
    ),
    r"distortion has 4 numbers": lambda f: with_camera(f, distortion=[0.1, 0, 0, 0]),
    r"scene is list": lambda f: replace(f, scene=[1]),
    r"'left'\].image is float64": lambda f: with_camera(f, image=np.zeros((180, 320, 3))),
    r"uint8\[90, 320, 3\]; expected RGB uint8\[180": lambda f: with_camera(f, image=np.zeros((90, 320, 3), np.uint8)),
    r"intrinsics is": lambda f: with_camera(f, intrinsics=f.cameras["left"].intrinsics.T),
    r"extrinsics is .* rotation": lambda f: with_camera(f, extrinsics=np.diag([1, 1, -1, 1])),
    r"extrinsics is 'left.yaml'": lambda f: with_camera(f, extrinsics="left.yaml"),
}


def test_a_bad_frame_is_named_and_leaves_the_history_alone(engine, frames):
    untouched = engine.stream()
    untouched.run(frames[0])
    engine.run(frames[0])
    for message, spoil in BAD_FRAMES.items():
        with pytest.raises(FrameError, match=message):
            engine.run(spoil(frames[1]))
    assert_identical(engine.run(frames[1]).boxes, untouched.run(frames[1]).boxes)


def test_non_finite_output_names_its_stage_and_commits_nothing(engine, frames, monkeypatch):
    untouched = engine.stream()
    untouched.run(frames[0])
    engine.run(frames[0])
    with monkeypatch.context() as patch, pytest.raises(OutputError, match="image_encoder"):
        forward = ImageEncoder.forward
        patch.setattr(
            ImageEncoder, "forward", lambda self, images: {"features": forward(self, images)["features"] * torch.nan}
        )
        engine.run(later(frames[1], 60))  # Not even the reset that this gap calls for may stick.
    assert_identical(engine.run(frames[1]).boxes, untouched.run(frames[1]).boxes)


def test_timing_the_stages_leaves_the_history_alone(engine, frames):
    untouched = engine.stream()
    untouched.run(frames[0])
    engine.run(frames[0])
    assert list(engine.time_stages()) == ["prepare", "image_encoder", "decoder"]
    assert_identical(engine.run(frames[1]).boxes, untouched.run(frames[1]).boxes)


def test_a_closed_engine_says_so(engine, frames):
    stream = engine.stream()
    engine.close()
    for runner in (engine, stream):
        with pytest.raises(BevpercError, match="closed"):
            runner.run(frames[0])


def test_loading_leaves_the_callers_random_numbers_alone(v3_bundle):
    before = torch.get_rng_state()
    Engine(v3_bundle, "torch", device="cpu")
    assert torch.equal(before, torch.get_rng_state())
