"""Which files make up each bag in a folder."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from bevperc.errors import DatasetError
from bevperc.ros.containers import KINDS, ZSTD

METADATA = "metadata.yaml"  # rosbag2 writes it last, so a recording that was cut off has none.
SUFFIX = re.compile(rf"({'|'.join(map(re.escape, KINDS))})({re.escape(ZSTD)})?$", re.IGNORECASE)
PART = re.compile(r"(.*?)(?:_?\d{4}(?:-\d\d){5})?_(\d+)")  # ROS 1 also dates each part of a split bag.


def find_bags(root: Path) -> dict[str, list[Path]]:
    """By name. That is a bag's path from `root`, without its suffix or the number of a part."""
    root = root.parent if root.name == METADATA else root
    if root.is_file():
        return {_text(SUFFIX.sub("", root.name)): [root]}
    bags: dict[str, list[Path]] = {}
    for folder, names in _folders(root):
        groups = list(_split_bags(sorted(names, key=_natural_order), whole=(folder / METADATA).exists()))
        for name, parts in groups:
            is_rosbag2 = len(groups) == 1 and ((folder / METADATA).exists() or name == folder.name)
            path = folder if is_rosbag2 else folder / name
            title = _text(root.name if path == root else path.relative_to(root))
            bags[_text((folder / parts[0]).relative_to(root)) if title in bags else title] = [
                folder / each for each in parts
            ]
    if not bags:
        raise DatasetError(f"{root} is not a bag, nor a folder with any. Their names end in {', '.join(KINDS)}.")
    return bags


def _folders(root: Path) -> Iterator[tuple[Path, list[str]]]:
    def refuse(error: OSError) -> None:
        raise DatasetError(f"Cannot read {error.filename}: {error.strerror}.")

    seen = set()
    for folder, children, files in os.walk(root, onerror=refuse, followlinks=True):
        is_new = os.path.realpath(folder) not in seen  # A link can lead back up.
        seen.add(os.path.realpath(folder))
        children[:] = sorted(name for name in children if is_new and not name.startswith(".") and name != "lost+found")
        # rosbag2 leaves a part both ways if it is stopped while compressing.
        names = [name for name in files if not (name.endswith(ZSTD) and name.removesuffix(ZSTD) in files)]
        yield Path(folder), [name for name in names if is_new and SUFFIX.search(name) and not name.startswith(".")]


def _split_bags(names: list[str], *, whole: bool) -> Iterator[tuple[str, list[str]]]:
    """Parts count up from 0, unless the folder is known to be one `whole` bag. Other files are bags of their own."""
    groups: list[tuple[str, list[str]]] = []
    awaited: dict[tuple[str, int], list[str]] = {}
    for name in names:
        stem = SUFFIX.sub("", name)
        base, number = (match[1], int(match[2])) if (match := PART.fullmatch(stem)) else (stem, None)
        parts = groups[0][1] if whole and groups else awaited.pop((base, number or 0), None)
        if parts is None:
            groups.append((base if number == 0 and base else stem, parts := []))
        parts.append(name)
        if number is not None and (number == 0 or len(parts) > 1):
            awaited[base, number + 1] = parts
    yield from groups


def _natural_order(name: str) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))]


def _text(path: str | Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")
