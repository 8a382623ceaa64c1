"""rosbag2's SQLite storage."""

import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from bevperc.ros.containers.base import Container, Topic

MAGIC = b"SQLite format 3\0"


class SqliteFile(Container):
    def __init__(self, file: Path) -> None:
        super().__init__(file)
        with file.open("rb") as stream:
            header = stream.read(32)
        if not header.startswith(MAGIC):
            raise ValueError("it does not start as an SQLite database does")
        page_bytes, pages = int.from_bytes(header[16:18], "big"), int.from_bytes(header[28:], "big")
        self._has_journal = any(Path(f"{file}-{kind}").exists() for kind in ("wal", "journal"))
        self._is_short = pages * (2**16 if page_bytes == 1 else page_bytes) > file.stat().st_size
        self.is_cut = self._is_short or self._has_journal
        counts = Counter(number for (number,) in self._rows("SELECT topic_id FROM messages"))
        rows = list(self._rows("SELECT id, name, type, serialization_format FROM topics"))
        self._names = {number: name for number, name, _, _ in rows}
        self.topics = {name: Topic(kind, serialization, counts[number]) for number, name, kind, serialization in rows}

    def read(self, topics: Collection[str]) -> Iterator[tuple[str, bytes]]:
        numbers = ", ".join(str(int(number)) for number, name in self._names.items() if name in topics)
        order = "id" if self._is_short else "timestamp, id"  # The index's pages may be among those that were lost.
        query = f"SELECT topic_id, data FROM messages WHERE topic_id IN ({numbers}) ORDER BY {order}"
        return ((self._names[number], content) for number, content in self._rows(query))

    def _rows(self, query: str) -> Iterator[tuple[Any, ...]]:
        # A file with a journal is a scratch copy. Any other is the user's, beside which nothing may be written.
        address = self.file.resolve().as_uri() + ("" if self._has_journal else "?immutable=1")
        try:
            with closing(sqlite3.connect(address, uri=True, check_same_thread=False)) as database:
                database.execute(f"PRAGMA writable_schema = {self._is_short}")  # Or else it refuses a short file.
                yield from database.execute(query)
        except sqlite3.Error as error:
            if not self._is_short:
                raise ValueError(f"it is damaged, or is not from rosbag2 ({error})") from error
