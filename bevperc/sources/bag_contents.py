"""What a bag holds, over all its files."""

from collections.abc import Collection, Generator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import zstandard

from bevperc.errors import DatasetError
from bevperc.ros import messages, topics
from bevperc.ros.containers import Container, Topic, open_container

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # rosbag2 can compress each message. Plain CDR starts with a zero.
SERIALIZATIONS = (messages.CDR, messages.ROS1)
MAX_STATIC = 256  # Messages to look ahead to in each file. Some recorders repeat them with every frame.


@dataclass(frozen=True)
class BagContents:
    files: Sequence[Path]
    topics: dict[str, Topic]  # Those with messages.
    latched: Sequence[tuple[str, bytes]]  # What holds from the start, wherever it was logged. The earliest is last.
    cut: Sequence[Path]

    @classmethod
    def read(cls, files: Sequence[Path]) -> "BagContents":
        found: dict[str, Topic] = {}
        latched: dict[tuple[str, bytes], None] = {}
        cut, readable = [], []
        for file in files:
            if len(files) > 1 and file == files[-1] and not file.stat().st_size:  # The power went as it was opened.
                cut.append(file)
                continue
            with open_container(file) as container:
                own = {name: topic for name, topic in container.topics.items() if topic.messages}
                latched |= dict.fromkeys(_latched(container, own, found.keys()))
            for name, topic in own.items():
                found[name] = topic._replace(messages=topic.messages + (found[name].messages if name in found else 0))
            readable.append(file)
            cut += [file] if container.is_cut else []
        if not found:
            raise DatasetError(f"{files[0]} {'breaks off before its first message' if cut else 'has no messages'}.")
        if not any(topic.serialization in SERIALIZATIONS for topic in found.values()):
            listed = ", ".join(f"{name} ({topic.kind} as {topic.serialization})" for name, topic in found.items())
            raise DatasetError(f"{files[0]} holds no ROS messages, only {listed}. Convert them to ROS's types.")
        return cls(readable, found, list(latched)[::-1], cut)

    @property
    def kinds(self) -> dict[str, str]:
        return {
            name: topic.kind if topic.serialization in SERIALIZATIONS else f"{topic.kind} as {topic.serialization}"
            for name, topic in self.topics.items()
        }

    def messages(self, wanted: Collection[str]) -> Generator[tuple[str, bytes], None, None]:
        for file in self.files:
            with open_container(file) as container:
                yield from _unpacked(container, wanted)


def _latched(container: Container, own: dict[str, Topic], known: Collection[str]) -> list[tuple[str, bytes]]:
    """The static transforms, and each camera's first CameraInfo."""
    static = [name for name, topic in own.items() if topic.kind in topics.TRANSFORMS and topics.is_static(name)]
    found = list(islice(_unpacked(container, static), MAX_STATIC)) if static else []
    missing = {name for name, topic in own.items() if topic.kind == messages.CAMERA_INFO and name not in known}
    for topic, content in _unpacked(container, set(missing)) if missing else ():
        if topic in missing:
            found.append((topic, content))
            missing.remove(topic)
        if not missing:
            break
    return found


def _unpacked(container: Container, wanted: Collection[str]) -> Generator[tuple[str, bytes], None, None]:
    for topic, content in container.read(wanted):
        is_packed = content.startswith(ZSTD_MAGIC) and container.topics[topic].serialization == messages.CDR
        yield topic, zstandard.ZstdDecompressor().decompressobj().decompress(content) if is_packed else content
