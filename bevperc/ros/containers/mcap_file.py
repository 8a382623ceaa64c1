"""MCAP, in either ROS's profile."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from mcap.reader import SeekingReader
from mcap.records import Channel, Message, Schema
from mcap.stream_reader import StreamReader

from bevperc.ros.containers.base import Container, Topic
from bevperc.ros.messages import full_type_name

MAGIC = b"\x89MCAP0\r\n"


class McapFile(Container):
    def __init__(self, file: Path) -> None:
        super().__init__(file)
        summary = None
        with file.open("rb") as stream:
            if stream.read(len(MAGIC)) != MAGIC:
                raise ValueError("it does not start as an MCAP file does")
            stream.seek(-len(MAGIC), 2)
            self.is_cut = stream.tell() == 0 or stream.read() != MAGIC
            with suppress(Exception):  # With a damaged index, it can still be read from the start.
                stream.seek(0)
                summary = None if self.is_cut else SeekingReader(stream).get_summary()
        self._schemas: dict[int, Schema] = {}
        self._channels: dict[int, Channel] = {}
        self._is_indexed = False
        if summary and summary.chunk_indexes and summary.schemas and summary.channels and summary.statistics:
            self._schemas, self._channels, self._is_indexed = summary.schemas, summary.channels, True
            counts = Counter(summary.statistics.channel_message_counts)
        else:
            counts = Counter(message.channel_id for message in self._scan())
        self.topics = {}
        for number, channel in self._channels.items():
            kind = full_type_name(schema.name) if (schema := self._schemas.get(channel.schema_id)) else "no schema"
            earlier = self.topics[channel.topic].messages if channel.topic in self.topics else 0
            self.topics[channel.topic] = Topic(kind, channel.message_encoding, earlier + counts[number])

    def read(self, topics: Collection[str]) -> Iterator[tuple[str, bytes]]:
        if not self._is_indexed:
            named = ((self._channels[message.channel_id].topic, message.data) for message in self._scan())
            yield from ((topic, content) for topic, content in named if topic in topics)
            return
        with self.file.open("rb") as stream:
            try:
                for _, channel, message in SeekingReader(stream, validate_crcs=True).iter_messages(list(topics)):
                    yield channel.topic, message.data
            except Exception as error:  # A damaged chunk can fail in any way.
                raise ValueError(f"it is damaged near byte {stream.tell()} ({error!r})") from error

    def _scan(self) -> Iterator[Message]:
        """From the start to the end, or to where it was cut."""
        size = self.file.stat().st_size
        with self.file.open("rb") as stream:
            try:
                for record in StreamReader(stream, validate_crcs=True, record_size_limit=size).records:
                    if isinstance(record, Schema):
                        self._schemas[record.id] = record
                    elif isinstance(record, Channel):
                        self._channels[record.id] = record
                    elif isinstance(record, Message) and record.channel_id in self._channels:
                        yield record
            except Exception as error:
                if not self.is_cut:
                    raise ValueError(f"it is damaged near byte {stream.tell()} ({error!r})") from error
