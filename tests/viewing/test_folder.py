import numpy as np
import pytest
from PIL import Image, ImageSequence

from bevperc.result import Result
from bevperc.viewing import folder, writing_pictures
from tests.viewing.samples import CLASSES, boxes, camera, frame


def write_scene(path, count):
    with writing_pictures(path, CLASSES) as add:
        for index in range(count):
            add(f"token{count - index}", frame(timestamp=0.1 * index), Result(boxes((4 * index, 0, 0))))


def durations(path):
    with Image.open(path / "animation.webp") as animation:
        return [picture.copy().info["duration"] for picture in ImageSequence.Iterator(animation)]


def test_pictures_sort_in_order_and_play_in_real_time(tmp_path):
    write_scene(tmp_path / "new", 3)
    names = sorted(file.name for file in (tmp_path / "new").iterdir())
    assert names == ["00000-token3.jpg", "00001-token2.jpg", "00002-token1.jpg", "animation.webp"]
    assert durations(tmp_path / "new") == [100] * 3


def test_a_long_scene_is_thinned(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "MAX_ANIMATED", 4)
    write_scene(tmp_path, 10)
    assert len(list(tmp_path.glob("*.jpg"))) == 10 and durations(tmp_path) == [300] * 4


@pytest.mark.parametrize(("count", "files"), [(0, 0), (1, 2)])
def test_the_shortest_scenes(tmp_path, count, files):
    write_scene(tmp_path, count)
    assert len(list(tmp_path.iterdir())) == files


def test_masking_the_first_camera_does_not_turn_the_top_view(tmp_path):
    with writing_pictures(tmp_path, CLASSES) as add:
        for front in (camera(width=300), None):
            add("frame", frame(front=front), Result(boxes((20, 5, 0))))
    whole, masked = (np.asarray(Image.open(file)) for file in sorted(tmp_path.glob("*.jpg")))
    assert whole.shape == masked.shape and np.array_equal(whole[:, -500:], masked[:, -500:])


def test_a_camera_that_joins_later_is_drawn(tmp_path):
    with writing_pictures(tmp_path, CLASSES) as add:
        add("before", frame(), Result(None))
        add("after", frame(timestamp=0.2, front=camera()), Result(None))
    before, after = (np.asarray(Image.open(file)) for file in sorted(tmp_path.glob("*.jpg")))
    assert after.shape[1] > before.shape[1] and durations(tmp_path) == [200] * 2


@pytest.mark.parametrize("name", ["../out", "a/b", "", "名" * 300])
def test_any_name_makes_a_file_in_the_folder(tmp_path, name):
    with writing_pictures(tmp_path / "scene", CLASSES) as add:
        add(name, frame(), Result(None))
    assert [file.parent for file in tmp_path.rglob("*.jpg")] == [tmp_path / "scene"]


def test_a_failed_scene_keeps_its_pictures_but_is_not_animated(tmp_path):
    with pytest.raises(KeyboardInterrupt), writing_pictures(tmp_path, CLASSES) as add:
        add("first", frame(), Result(None))
        raise KeyboardInterrupt
    assert [file.name for file in tmp_path.iterdir()] == ["00000-first.jpg"]
