from dataclasses import replace

import numpy as np
import pytest

from bevperc import Boxes, Engine, Map
from bevperc.config.model import Reference
from bevperc.datasets import Recording
from bevperc.demo import drive
from bevperc.demo.bag import TO_VEHICLE
from bevperc.errors import ConfigError
from bevperc.export import export
from bevperc.sensors.axes import model_to_vehicle, moved_map
from bevperc.sensors.geometry import inverse
from tests.helpers import TINY_V2, match, sparse4d_config
from tests.sources.logs import edit_rig, write_log

BOX = Boxes(*map(np.array, ([[10.0, 2, 1]], [[4.0, 2, 1]], [np.pi / 2], [[0.0, 3]], [0.9], [0])))


def in_vehicle_axes(frame):
    points = frame.points.copy()
    points[:, :3] = points[:, :3] @ TO_VEHICLE[:3, :3].T + TO_VEHICLE[:3, 3]
    cameras = {name: replace(each, extrinsics=TO_VEHICLE @ each.extrinsics) for name, each in frame.cameras.items()}
    return replace(frame, pose=frame.pose @ inverse(TO_VEHICLE), cameras=cameras, points=points)


def test_the_published_models_y_is_forward():
    moved = BOX.transformed(model_to_vehicle(Reference(x=0.94, z=1.84, yaw=-90)))
    np.testing.assert_allclose(
        [*moved.centers[0], *moved.yaws, *moved.velocities[0]], [2.94, -10, 2.84, 0, 3, 0], atol=1e-9
    )


def test_corners():
    np.testing.assert_allclose(BOX.corners()[0, [0, 1, 6]], [[9, 4, 0.5], [9, 0, 0.5], [11, 0, 1.5]])
    assert BOX[:0].transformed(np.eye(4)).corners().shape == (0, 8, 3)


@pytest.mark.parametrize("yaw", [0, 90, -90, 180, 30])
def test_a_map_turns_with_the_boxes(yaw):
    grid, transform = (
        Map(np.zeros((1, 40, 24), np.float32), ("road",), (-2.0, -4.0), 0.5),
        model_to_vehicle(Reference(x=1, yaw=yaw)),
    )
    grid.probabilities[0, 22:26, 10:14] = 1  # Around the box.
    moved = moved_map(grid, transform)
    center = moved.corner + (np.argwhere(moved.probabilities[0]).mean(0) + 0.5) * moved.cell
    np.testing.assert_allclose(center, BOX.transformed(transform).centers[0, :2], atol=0.15 if yaw % 90 else 1e-9)


@pytest.mark.parametrize("preset", ["bevfusion-demo", "sparse4d-demo"])
def test_vehicle_axes_give_the_same_objects(demo, preset, device, tmp_path):
    frames = [frame for frame, _ in drive(0, 3)]
    write_log(tmp_path / "log", list(map(in_vehicle_axes, frames)))
    edit_rig(tmp_path / "log", lambda rig: rig.update(axes="vehicle"))
    with Engine(demo / preset, device=device.type, axes="vehicle") as engine:
        own = list(engine.stream().run_all(replace(frame, axes="model") for frame in frames))[-1].boxes
        told = [engine.run(in_vehicle_axes(frame)) for frame in frames][-1].boxes
    with Engine(demo / preset, device=device.type) as engine:
        logged = list(engine.run_all(Recording(tmp_path / "log").frames(config=engine.manifest.config)))[-1].boxes
    for boxes in (told, logged):
        match(own[own.scores > 0.3].transformed(TO_VEHICLE), boxes[boxes.scores > 0.3], tolerance=0.02)


@pytest.mark.long
def test_an_unknown_reference_says_what_to_set(bevperc, tmp_path):
    bundle = export(sparse4d_config(TINY_V2, reference=None), tmp_path / "bundle", random_weights=True)
    with pytest.raises(ConfigError, match=r"`reference: \{x: 0.94"):
        Engine(bundle, axes="vehicle")
    assert "`reference`" in bevperc("run", bundle, "--bag", "a.mcap", "--out", "out", status=2)
