import subprocess
import sys
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from bevperc.demo import CLASSES, drive
from bevperc.demo.cameras import photograph
from bevperc.demo.lidar import scan
from bevperc.demo.truth import true_boxes
from bevperc.demo.world import SENSOR_HEIGHT, World
from bevperc.models.loading import load_config
from tests.helpers import ROOT


@pytest.fixture(scope="module", params=[0, 1, 2])
def frames(request):
    return list(drive(request.param, 3))


def arrays(frame, truth):
    images = [camera.image for camera in frame.cameras.values()]
    boxes = [column for column in vars(truth.boxes).values() if column is not None]
    return [frame.pose, frame.points, truth.map.probabilities, *images, *boxes]


def pixels_of(camera, points):
    """The columns and rows of the points, and which of them are in the picture."""
    u, v, depth = camera.intrinsics @ np.linalg.inv(camera.extrinsics)[:3] @ np.insert(points, 3, 1, axis=1).T
    columns, rows = np.floor([u / depth, v / depth]).astype(int)
    height, width, _ = camera.image.shape
    return columns, rows, (depth > 0) & (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)


def test_the_seed_alone_decides_a_drive():
    for short, long in zip(drive(5, 2), drive(5, 9), strict=False):
        assert all(map(np.array_equal, arrays(*short), arrays(*long)))
    assert not any(map(np.array_equal, arrays(*next(drive(5, 1))), arrays(*next(drive(6, 1)))))


def test_it_needs_no_torch():
    program = "import sys, bevperc.demo; next(bevperc.demo.drive(0, 1)); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)


@pytest.mark.parametrize("model", ["bevfusion", "sparse4d"])
def test_it_fits_the_presets(model):
    config, (frame, truth) = load_config(ROOT / "export" / f"{model}-demo.yaml"), next(drive(0, 1))
    assert config.classes == CLASSES
    shapes = {name: camera.image.shape for name, camera in frame.cameras.items()}
    assert shapes == dict.fromkeys(config.cameras, (*config.images.source_size, 3))
    if model == "bevfusion":
        grid = config.map
        assert frame.points.dtype == np.float32 and len(frame.points) <= config.max_points
        assert truth.map.probabilities.shape == (len(grid.classes), *grid.shape)
        assert (truth.map.classes, truth.map.corner, truth.map.cell) == (
            grid.classes,
            (grid.x[0], grid.y[0]),
            grid.cell,
        )


def test_every_box_holds_points_and_stands_on_the_ground(frames):
    for frame, truth in frames:
        boxes, points = truth.boxes, frame.points[frame.points[:, 3] > 40, :3]
        assert len(boxes)
        np.testing.assert_allclose(boxes.centers[:, 2] - boxes.sizes[:, 2] / 2, -SENSOR_HEIGHT, atol=1e-5)
        for center, size, yaw in zip(boxes.centers, boxes.sizes, boxes.yaws, strict=True):
            x, y, z = (points - center).T
            turned = (x + 1j * y) * np.exp(-1j * yaw)
            beyond = (np.abs([turned.real, turned.imag, z]).T - size / 2).max(1)
            assert (beyond < 0.05).sum() >= 3
            assert not ((beyond > 0.05) & (beyond < 0.15)).any()


def test_a_box_centre_projects_onto_its_object():
    random = np.random.default_rng(3)
    scene = World(random).at(1.0)
    seen = [body for body in scan(scene, random)[1] if len(true_boxes([body]))]
    assert {body.kind for body in seen} == set(CLASSES)
    for body in seen:
        magenta = replace(body.shape, colors=np.tile((255, 0, 255), (len(body.shape.colors), 1)))
        far_car = replace(next(each for each in seen if each.kind == "car"), foot=body.foot + np.array([900, 0, 0]))
        colors = []
        for camera in photograph(replace(scene, bodies=[replace(body, shape=magenta), far_car])).values():
            columns, rows, visible = pixels_of(camera, true_boxes([body]).centers)
            colors += camera.image[rows[visible], columns[visible]].tolist()
        assert colors and all(red > 120 and green < 30 for red, green, _ in colors)


def test_velocities_and_yaws_agree_with_the_motion(frames):
    for (before, earlier), (after, later) in pairwise(frames):
        _, first, second = np.intersect1d(earlier.boxes.track_ids, later.boxes.track_ids, return_indices=True)
        old, new = earlier.boxes[first], later.boxes[second]
        assert len(old) and np.array_equal(old.labels, new.labels)
        motion = np.linalg.inv(after.pose) @ before.pose
        carried = old.centers @ motion[:3, :3].T + motion[:3, 3]
        mean_velocities = (old.velocities @ motion[:2, :2].T + new.velocities) / 2
        travelled = (new.centers - carried)[:, :2]
        np.testing.assert_allclose(travelled / (after.timestamp - before.timestamp), mean_velocities, atol=0.02)
        headings = np.column_stack([np.cos(new.yaws), np.sin(new.yaws)])
        speeds = np.linalg.norm(new.velocities, axis=1, keepdims=True)
        np.testing.assert_allclose(headings * speeds, new.velocities, atol=1e-4)


def test_only_the_cameras_see_the_markings(frames):
    frame, truth = frames[0]
    ground = frame.points[(frame.points[:, 3] < 40) & (np.hypot(*frame.points[:, :2].T) < 15)]
    cells = ((ground[:, :2] - truth.map.corner) // truth.map.cell).astype(int)
    drivable, marked = truth.map.probabilities[:, cells[:, 0], cells[:, 1]] == 1
    white = np.zeros(len(ground), bool)
    for camera in frame.cameras.values():
        columns, rows, visible = pixels_of(camera, ground[:, :3])
        white[visible] = camera.image[rows[visible], columns[visible]].min(1) > 200
    assert white[marked].mean() > 0.4 and white[drivable & ~marked].mean() < 0.05
    assert abs(ground[marked, 3].mean() - ground[~marked, 3].mean()) < 1


def test_a_long_drive_keeps_its_traffic_and_reuses_no_id():
    world = World(np.random.default_rng(0))
    last_seen = {}
    for second in range(300):
        bodies = world.at(second).bodies
        assert any(body.kind in CLASSES and np.hypot(*body.foot[:2]) < 30 for body in bodies)
        for body in bodies:
            assert body.track_id >= 0 and last_seen.get(body.track_id, second - 1) == second - 1
        last_seen |= {body.track_id: second for body in bodies}
