"""The same drive from every kind of file, whole, split or cut short."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from bevperc.datasets import Bag
from bevperc.errors import DatasetError
from bevperc.models.loading import load_config
from bevperc.sources.bag_files import find_bags
from tests.helpers import contents, run_program
from tests.ros.bags import demo_messages, shifted, write_mcap, write_ros1, write_rosbag2, write_with_real_ros1

CONFIG = load_config("bevfusion-demo")
EPOCH = 1_700_000_000 * 10**9
WRITERS = {
    "sqlite": lambda path, logged: write_rosbag2(path, logged),
    "sqlite, each file compressed": lambda path, logged: write_rosbag2(path, logged, compression="FILE"),
    "sqlite, each message compressed": lambda path, logged: write_rosbag2(path, logged, compression="MESSAGE"),
    "mcap": lambda path, logged: write_rosbag2(path, logged, "MCAP"),
    "mcap, compressed": lambda path, logged: write_rosbag2(path, logged, "MCAP", "STORAGE"),
    "ros 1": lambda path, logged: write_ros1(path.with_suffix(".bag"), logged),
    "ros 1, lz4": lambda path, logged: write_ros1(path.with_suffix(".bag"), logged, "LZ4"),
    "ros 1 itself, bz2": lambda path, logged: write_with_real_ros1(path.with_suffix(".bag"), logged, "bz2"),
}


@pytest.fixture(scope="module")
def logged():
    return shifted(demo_messages(4), EPOCH)


@pytest.fixture(scope="module")
def expected(logged, tmp_path_factory):
    return list(Bag(write_mcap(tmp_path_factory.mktemp("plain") / "a.mcap", logged)).frames(CONFIG))


def assert_same_frames(frames, expected):
    assert [frame.timestamp for frame in frames] == [frame.timestamp for frame in expected]
    for ours, theirs in zip(frames, expected, strict=True):
        np.testing.assert_array_equal(ours.pose, theirs.pose)
        np.testing.assert_array_equal(ours.points, theirs.points)
        for name, camera in theirs.cameras.items():
            for part in ("image", "intrinsics", "extrinsics"):
                np.testing.assert_array_equal(getattr(ours.cameras[name], part), getattr(camera, part))


def data_file(path):
    return path if path.is_file() else next(file for file in path.iterdir() if file.suffix != ".yaml")


@pytest.mark.parametrize("kind", WRITERS)
def test_every_kind_gives_the_same_frames_and_is_left_untouched(kind, logged, expected, tmp_path):
    path = WRITERS[kind](tmp_path / "drive", logged)
    path = path.rename(path.with_stem("trajet été #1"))
    before = contents(tmp_path)
    frames = list(Bag(path).frames(CONFIG))
    assert_same_frames(frames, expected)
    assert [(frame.scene, frame.warnings) for frame in frames] == [("trajet été #1", ())] * 4
    assert contents(tmp_path) == before


@pytest.mark.parametrize("write", [write_mcap, write_ros1, write_rosbag2])
def test_a_bag_that_was_written_topic_by_topic(write, tmp_path):
    logged = demo_messages()
    suffix = {write_mcap: ".mcap", write_ros1: ".bag"}.get(write, "")
    frames = list(Bag(write(tmp_path / f"a{suffix}", sorted(logged, key=lambda entry: entry[0]))).frames(CONFIG))
    assert_same_frames(frames, list(Bag(write_mcap(tmp_path / "b.mcap", logged)).frames(CONFIG)))


def test_a_split_bag_is_one_scene(logged, expected, tmp_path):
    for number, start in enumerate(range(0, len(logged), 4)):
        write_ros1(tmp_path / f"run_2024-05-01-10-00-{number:02}_{number}.bag", logged[start : start + 4])
    frames = list(Bag(tmp_path).frames(CONFIG))
    assert_same_frames(frames, expected)
    assert {frame.scene for frame in frames} == {"run"}


def test_which_files_belong_together(tmp_path):
    names = ["a.mcap", "a.bag", "b_1.bag", "b_2.bag", "c_0.bag", "c_1.bag.active", "._a.bag", "notes.txt"]
    names += ["day/d/metadata.yaml", "day/d/d_9.db3", "day/d/d_10.db3.zstd", "day/e/e_0.mcap"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).touch()
    assert {name: [file.name for file in files] for name, files in find_bags(tmp_path).items()} == {
        "a": ["a.bag"],
        "a.mcap": ["a.mcap"],
        "b_1": ["b_1.bag"],
        "b_2": ["b_2.bag"],
        "c": ["c_0.bag", "c_1.bag.active"],
        "day/d": ["d_9.db3", "d_10.db3.zstd"],
        "day/e": ["e_0.mcap"],
    }
    assert list(find_bags(tmp_path / "day/d/metadata.yaml")) == ["d"]


def assert_whole_frames_and_a_warning(path, expected, least):
    frames = list(Bag(path).frames(CONFIG))
    assert len(frames) >= least
    assert_same_frames(frames, expected[: len(frames)])
    assert [(each.kind, "breaks off" in each) for frame in frames for each in frame.warnings] == [
        ("unreadable_file", True)
    ]


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("kind", ["sqlite", "mcap", "mcap, compressed", "ros 1", "ros 1, lz4"])
def test_a_cut_bag_gives_its_whole_frames(kind, zeros, logged, expected, tmp_path):
    """Some file systems fill the part that was never written with zeros."""
    file = data_file(WRITERS[kind](tmp_path / "cut", logged))
    content = file.read_bytes()
    file.write_bytes(content[: int(0.7 * len(content))] + bytes(4096 if zeros else 0))
    assert_whole_frames_and_a_warning(file, expected, least=2)


@pytest.mark.parametrize("compression", ["none", "lz4"])
def test_a_ros_1_bag_that_was_never_closed(compression, logged, expected, tmp_path):
    file = write_with_real_ros1(tmp_path / "a.bag.active", logged, compression, power_loss=True)
    assert_whole_frames_and_a_warning(file, expected, least=3)


def test_messages_that_are_still_in_sqlites_journal(logged, expected, tmp_path):
    file = data_file(write_rosbag2(tmp_path / "a", logged))
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        rows = database.execute("SELECT * FROM messages WHERE id > 20").fetchall()
        database.executescript(
            "DELETE FROM messages WHERE id > 20; PRAGMA journal_mode=WAL; PRAGMA wal_autocheckpoint=0"
        )
        database.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", rows)
        shutil.copytree(tmp_path / "a", tmp_path / "at the power loss")
    assert_whole_frames_and_a_warning(tmp_path / "at the power loss", expected, least=4)


@pytest.mark.parametrize("kind", ["mcap, compressed", "ros 1, lz4"])
def test_damage_in_the_middle_is_an_error(kind, logged, tmp_path):
    file = data_file(WRITERS[kind](tmp_path / "a", logged))
    content, middle = file.read_bytes(), file.stat().st_size // 2
    file.write_bytes(content[:middle] + b"\xff" * 200_000 + content[middle + 200_000 :])
    with pytest.raises(DatasetError, match="damaged"):
        list(Bag(file).frames(CONFIG))


@pytest.mark.parametrize("name", ["a.mcap", "a.bag", "a.db3", "a.db3.zstd", "a.txt"])
@pytest.mark.parametrize("content", [b"", b"<html>Please log in</html>"])
def test_what_is_not_a_bag_is_refused(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DatasetError, match=name):
        list(Bag(tmp_path / name).frames(CONFIG))


@pytest.mark.long
@pytest.mark.parametrize("kind", ["sqlite", "mcap, compressed", "ros 1, lz4"])
def test_memory_is_the_same_for_a_bag_ten_times_as_long(kind, tmp_path):
    peaks = []
    for laps in (5, 50):
        logged = [entry for lap in range(laps) for entry in shifted(demo_messages(), lap * 2 * 10**9)]
        frames, peak = map(int, run_program("read_bag", WRITERS[kind](tmp_path / f"laps{laps}", logged)).split())
        assert frames == 8 * laps
        peaks.append(peak)
    assert peaks[1] < peaks[0] + 20e6
