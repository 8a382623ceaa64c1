import subprocess
import sys

import numpy as np
import pytest

from bevperc.errors import ConfigError
from bevperc.result import Map, Result
from bevperc.viewing import draw
from bevperc.viewing.content import BACKGROUND, box_color, map_color
from bevperc.viewing.layout import Layout
from bevperc.viewing.text import LINE_HEIGHT
from bevperc.viewing.top_view import SIDE
from tests.helpers import ROOT
from tests.viewing.samples import CLASSES, GREY, boxes, camera, frame

MIDDLE = SIDE / 2
EXTENT = MIDDLE / 10  # Ten pixels to the metre.
CAR = box_color(0)


def panels(shot, result, **options):
    """The cameras' grid and the top view."""
    pixels = np.asarray(draw(shot, result, CLASSES, extent=EXTENT, **options))[:SIDE]
    return pixels[:, :-SIDE], pixels[:, -SIDE:]


def where(pixels, color):
    return (pixels == color).all(2)


def bounds(mask):
    """Left, top, right and bottom."""
    rows, columns = np.nonzero(mask)
    return pytest.approx((columns.min(), rows.min(), columns.max(), rows.max()), abs=2)


@pytest.mark.parametrize("height", [144, 576, 900])
def test_a_box_lands_where_the_camera_sees_it(height):
    shot = frame(front=camera(height=height, width=height * 16 // 9))
    cameras, _ = panels(shot, Result(boxes((10, 0, 0.5))))
    near, middle = 512 / 8, 512  # Pixels to the metre on its rear, and the middle column.
    assert bounds(where(cameras, CAR)) == (middle - near, MIDDLE - 1.5 * near, middle + near, MIDDLE + 0.5 * near)


def test_a_box_behind_a_camera_is_not_in_its_picture():
    cameras, _ = panels(frame(front=camera(), back=camera(np.pi)), Result(boxes((-10, 0, 0))))
    front, back = np.split(where(cameras, CAR), 2)
    assert back.any() and not front.any()


def test_a_box_across_the_camera_plane_runs_out_of_its_own_side():
    cameras, _ = panels(frame(front=camera()), Result(boxes((0, 3, 0), size=(16, 2, 2))))
    assert bounds(where(cameras, CAR)) == (0, MIDDLE - 256, 512 - 128, MIDDLE + 256)


@pytest.mark.parametrize(("yaw", "sign"), [(np.pi / 2, 1), (-np.pi / 2, -1)])
def test_both_views_mark_the_front(yaw, sign):
    for panel in panels(frame(front=camera()), Result(boxes((8, 0, 0), yaw=yaw))):
        left, right = np.split(where(panel, CAR), 2, axis=1)
        assert sign * (left.sum() - right.sum()) > 20


@pytest.mark.parametrize(("yaw", "right", "up"), [(0, -5, 10), (0.01, -5, 10), (np.pi / 2, 10, 5), (np.pi, 5, -10)])
def test_the_first_camera_looks_up_the_top_view(yaw, right, up):
    shot = frame(np.array([[10.0, 5, 0]] * 30), first=camera(yaw), second=camera(2))
    _, top = panels(shot, Result(boxes((10, 5, 0), size=(2, 2, 2))))
    column, row = MIDDLE + 10 * right, MIDDLE - 10 * up
    assert bounds(where(top, CAR)) == (column - 10, row - 10, column + 10, row + 10)
    _, with_points = panels(shot, Result(None))
    _, without = panels(frame(**shot.cameras), Result(None))
    assert bounds((with_points != without).any(2)) == (column, row, column, row)


def test_a_map_lies_in_its_place():
    probabilities = np.zeros((2, 80, 30), np.float32)
    probabilities[1, 60:, :10] = 1  # x from 10 to 14, and y from 3 to 5.
    _, top = panels(frame(front=camera()), Result(None, Map(probabilities, ("road", "line"), (-2, 3), 0.2)))
    assert bounds(where(top, map_color(1))) == (MIDDLE - 50, MIDDLE - 140, MIDDLE - 30, MIDDLE - 100)


def test_a_velocity_is_a_line_from_the_centre():
    _, top = panels(frame(front=camera()), Result(boxes((10, 0, 0), velocities=[(0, -8.0)])))
    assert bounds(where(top, CAR)) == (MIDDLE - 10, MIDDLE - 120, MIDDLE + 40, MIDDLE - 80)


@pytest.mark.parametrize(
    ("columns", "options", "expected"),
    [
        ({}, {}, {0}),
        ({}, {"threshold": 0.1}, {0, 1}),
        ({"track_ids": [7, 2**40]}, {}, {7}),
        ({"track_ids": [7, 2**40], "confirmed": [False, True]}, {}, {2**40}),
    ],
)
def test_which_boxes_show_and_in_which_colours(columns, options, expected):
    found = boxes((12, 4, 0), (12, -4, 0), scores=[0.9, 0.2], labels=[0, 1], **columns)
    for panel in panels(frame(front=camera()), Result(found), **options):
        assert {number for number in (0, 1, 7, 2**40) if where(panel, box_color(number)).any()} == expected


@pytest.mark.parametrize("count", [0, 1, 2, 5, 7, 32])
def test_every_camera_of_any_rig_gets_its_own_tile(count):
    sizes = [(90, 160), (64, 32), (33, 301)]
    cameras = {str(index): camera(index, *sizes[index % 3]) for index in range(count)}
    for index, each in enumerate(cameras.values()):
        each.image[:] = (index, 200, 100)
    grid, top = panels(frame(**cameras), Result(boxes()))
    assert top.shape == (SIDE, SIDE, 3) and grid.shape[1] < 4 * SIDE
    for index, each in enumerate(cameras.values()):
        rows, columns = np.nonzero(where(grid, (index, 200, 100)))
        if np.ptp(rows) > 3 * LINE_HEIGHT and np.ptp(columns) > 60:  # Or else the caption may hide a side.
            assert np.ptp(columns) / np.ptp(rows) == pytest.approx(each.image.shape[1] / each.image.shape[0], rel=0.05)
        assert len(rows) > 100


def test_a_masked_camera_leaves_its_tile_empty_and_the_layout_alone():
    whole, result = frame(front=camera(width=300), back=camera(np.pi)), Result(boxes((10, 5, 0)))
    grid, top = panels(frame(front=None, back=camera(np.pi)), result, layout=Layout.of(whole))
    front, back = np.split(grid, 2)
    assert where(front[LINE_HEIGHT:], BACKGROUND).all() and where(back, GREY).any()
    assert np.array_equal(top, panels(whole, result)[1])
    assert not where(panels(frame(front=None), result)[0], GREY).any()


@pytest.mark.filterwarnings("error")
def test_what_is_not_finite_or_far_away_is_left_out():
    points = np.array([[5, 5, 0, np.nan], [np.nan, 1, 1, 0], [1, np.inf, 1, 0], [1, 1, np.nan, 0], [3e38, 0, 0, 0]])
    found = boxes((10, 0, 0), (np.nan, 0, 0), (-1e30, 1e30, 0), velocities=[(np.nan, np.inf), (0, 0), (0, 0)])
    messy = panels(frame(points.astype(np.float32), front=camera()), Result(found))
    clean = panels(frame(points[:1, :3], front=camera()), Result(boxes((10, 0, 0), velocities=[(0.0, 0)])))
    assert all(map(np.array_equal, messy, clean))


def test_a_long_legend_wraps():
    picture = draw(frame(), Result(boxes()), [f"class {index}" for index in range(30)])
    assert all(where(np.asarray(picture)[SIDE:], box_color(index)).any() for index in range(30))


@pytest.mark.parametrize("extent", [0, -1, np.nan, np.inf])
def test_the_extent_must_be_a_length(extent):
    with pytest.raises(ConfigError, match="extent"):
        draw(frame(), Result(None), CLASSES, extent=extent)


def test_it_needs_neither_torch_nor_rerun():
    program = "import sys, bevperc.viewing; print({'torch', 'rerun'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).strip() == "set()"
