"""Bag files, as their topics and each message's bytes: ROS 1's, and ROS 2's in MCAP or SQLite."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import zstandard

from bevperc.errors import DatasetError
from bevperc.ros.containers.base import Container, Topic
from bevperc.ros.containers.mcap_file import McapFile
from bevperc.ros.containers.ros1_file import Ros1File
from bevperc.ros.containers.sqlite_file import SqliteFile

__all__ = ["KINDS", "ZSTD", "Container", "Topic", "open_container"]

KINDS: dict[str, type[Container]] = {".mcap": McapFile, ".db3": SqliteFile, ".bag": Ros1File, ".bag.active": Ros1File}
ZSTD = ".zstd"  # rosbag2 can compress each whole file.


@contextmanager
def open_container(file: Path) -> Iterator[Container]:
    """Whatever goes wrong in reading it within the block is a `DatasetError`."""
    name = file.name.lower().removesuffix(ZSTD)
    if (kind := next((kind for suffix, kind in KINDS.items() if name.endswith(suffix)), None)) is None:
        raise DatasetError(f"{file} is not a bag. Expected a name that ends in {', '.join(KINDS)}.")
    with ExitStack() as stack:
        try:
            yield kind(_readable(file, stack))
        except (OSError, zstandard.ZstdError, ValueError) as error:
            raise DatasetError(f"Cannot read {file}: {error}.") from error


def _readable(file: Path, stack: ExitStack) -> Path:
    """The file itself, or a scratch copy where reading it means changing it."""
    journals = [each for each in (Path(f"{file}-wal"), Path(f"{file}-journal")) if each.exists()]
    if file.suffix.lower() != ZSTD and not journals:
        return file
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / file.name
    if journals:  # SQLite was cut off, and its last messages are still in those.
        for each in (file, *journals):
            shutil.copyfile(each, copy.with_name(each.name))
    else:
        with file.open("rb") as packed, copy.open("wb") as unpacked:
            zstandard.ZstdDecompressor().copy_stream(packed, unpacked)
    return copy
