"""ROS 1's bag format 2.0.

rosbags has a reader, but it refuses a bag that was cut short, and holds an index entry for every message.
"""

import bz2
import heapq
import io
import struct
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, NamedTuple

import lz4.frame

from bevperc.ros.containers.base import Container, Topic
from bevperc.ros.messages import ROS1, full_type_name

MAGIC = b"#ROSBAG V2.0\n"
MESSAGE, INDEX, CHUNK, CONNECTION = (bytes([code]) for code in (2, 4, 5, 7))
DECOMPRESSORS = {b"bz2": bz2.BZ2Decompressor, b"lz4": lz4.frame.LZ4FrameDecompressor}
MAX_HEADER_BYTES = 2**20

Time = tuple[int, int]  # Seconds and nanoseconds.


class _Record(NamedTuple):
    fields: dict[bytes, bytes]
    start: int  # Of its data.
    length: int

    def number(self, field: bytes) -> int:
        return int.from_bytes(self.fields[field], "little")


class _Chunk(NamedTuple):
    earliest: Time
    start: int
    length: int
    compression: bytes
    connections: tuple[int, ...]


class Ros1File(Container):
    def __init__(self, file: Path) -> None:
        super().__init__(file)
        self._size, self._counts = file.stat().st_size, Counter[int]()
        self._connections: dict[int, tuple[str, str]] = {}  # Each one's topic and type.
        self._chunks: list[_Chunk] = []
        with file.open("rb") as stream:
            if stream.read(len(MAGIC)) != MAGIC:
                raise ValueError("it does not start as a ROS 1 bag of format 2.0 does")
            try:
                self._survey(stream)
            except (KeyError, struct.error) as error:
                raise ValueError(f"it is damaged near byte {stream.tell()} ({error!r})") from error
        self._chunks.sort()
        self.topics = {}
        for number, (topic, kind) in self._connections.items():
            earlier = self.topics[topic].messages if topic in self.topics else 0
            self.topics[topic] = Topic(kind, ROS1, earlier + self._counts[number])

    def read(self, topics: Collection[str]) -> Iterator[tuple[str, bytes]]:
        """Chunks can overlap in time, so a message waits until no later chunk can hold an earlier one."""
        wanted = {number: topic for number, (topic, _) in self._connections.items() if topic in topics}
        waiting: list[tuple[Time, int, int, str, bytes]] = []
        with self.file.open("rb") as stream:
            for chunk in (chunk for chunk in self._chunks if not wanted.keys().isdisjoint(chunk.connections)):
                while waiting and waiting[0][0] <= chunk.earliest:
                    yield heapq.heappop(waiting)[3:]
                for record, content in self._contents(stream, chunk):
                    if record.fields[b"op"] == MESSAGE and (topic := wanted.get(record.number(b"conn"))):
                        heapq.heappush(
                            waiting, (_time(record.fields[b"time"]), chunk.start, record.start, topic, content)
                        )
        yield from (entry[3:] for entry in sorted(waiting))

    def _survey(self, stream: IO[bytes]) -> None:
        """Each chunk is followed by its own index. A bag that was closed lists its connections again at the end."""
        header = next(_records(stream), None)
        index_start = header.number(b"index_pos") if header else 0
        stream.seek(index_start or self._size)
        ending = [record for record in _records(stream) if record.start + record.length <= self._size]
        for record in ending:
            stream.seek(record.start)
            self._note_connection(record, stream.read(record.length))
        self.is_cut = not (header and index_start and index_start <= self._size)
        self.is_cut = self.is_cut or bool(header and len(self._connections) < header.number(b"conn_count"))
        stream.seek(header.start + header.length if header else self._size)
        for record in _records(stream):
            if record.fields[b"op"] == CHUNK:
                # The writer fills in a chunk's length only once the chunk is whole.
                length = record.length or self._size - record.start
                chunk = _Chunk((2**32, 0), record.start, length, record.fields[b"compression"], ())
                self._chunks.append(self._scanned(stream, chunk) if self.is_cut else chunk)
                if not record.length:
                    break
            elif record.fields[b"op"] == INDEX and self._chunks and not self.is_cut:
                times = (entry[:2] for entry in struct.iter_unpack("<3I", stream.read(record.length)))
                self._chunks[-1] = self._counted(self._chunks[-1], record.number(b"conn"), list(times))
        if not self.is_cut and stream.tell() < index_start:
            raise ValueError(f"it is damaged near byte {stream.tell()}")

    def _scanned(self, stream: IO[bytes], chunk: _Chunk) -> _Chunk:
        for record, content in self._contents(stream, chunk):
            self._note_connection(record, content)
            if record.fields[b"op"] == MESSAGE:
                chunk = self._counted(chunk, record.number(b"conn"), [_time(record.fields[b"time"])])
        return chunk

    def _counted(self, chunk: _Chunk, connection: int, times: list[Time]) -> _Chunk:
        self._counts[connection] += len(times)
        return chunk._replace(
            earliest=min([chunk.earliest, *times]), connections=tuple({*chunk.connections, connection})
        )

    def _note_connection(self, record: _Record, content: bytes) -> None:
        if record.fields[b"op"] == CONNECTION:
            topic, kind = (
                text.decode(errors="replace") for text in (record.fields[b"topic"], _fields(content)[b"type"])
            )
            self._connections[record.number(b"conn")] = topic, full_type_name(kind)

    def _contents(self, stream: IO[bytes], chunk: _Chunk) -> Iterator[tuple[_Record, bytes]]:
        """The chunk's whole records. Only in a bag that was cut may it end early."""
        stream.seek(chunk.start)
        content, end = stream.read(min(chunk.length, self._size)), 0
        if chunk.compression != b"none":
            if chunk.compression not in DECOMPRESSORS:
                raise ValueError(f"its compression is {chunk.compression!r}, which is neither bz2 nor lz4")
            try:
                content = DECOMPRESSORS[chunk.compression]().decompress(content)
            except (OSError, RuntimeError):
                content = b""
        for record in _records(inner := io.BytesIO(content)):
            if record.start + record.length <= len(content):
                yield record, inner.read(record.length)
                end = record.start + record.length
        if not self.is_cut and (not content or end < len(content)):
            raise ValueError(f"the chunk at byte {chunk.start} is damaged")


def _records(stream: IO[bytes]) -> Iterator[_Record]:
    """Up to the first whose header is not whole. The stream stands at each one's data, which need not be whole."""
    while 0 < (length := int.from_bytes(stream.read(4), "little")) <= MAX_HEADER_BYTES:
        header = stream.read(length + 4)
        if len(header) < length + 4 or b"op" not in (fields := _fields(header[:length])):
            return
        yield (record := _Record(fields, stream.tell(), int.from_bytes(header[length:], "little")))
        stream.seek(record.start + record.length)


def _fields(header: bytes) -> dict[bytes, bytes]:
    fields, start = {}, 0
    while start < len(header):
        end = start + 4 + int.from_bytes(header[start : start + 4], "little")
        name, _, value = header[start + 4 : end].partition(b"=")
        fields[name], start = value, end
    return fields


def _time(field: bytes) -> Time:
    return int.from_bytes(field[:4], "little"), int.from_bytes(field[4:], "little")
