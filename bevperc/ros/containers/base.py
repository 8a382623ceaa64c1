"""What the kinds of bag file have in common."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple


class Topic(NamedTuple):
    kind: str  # The message type.
    serialization: str
    messages: int


class Container(ABC):
    """One file. Making it reads its index, or the whole file if it has none. It holds nothing open."""

    topics: dict[str, Topic]
    is_cut = False  # Whether it ends before its writer closed it.

    def __init__(self, file: Path) -> None:
        self.file = file

    @abstractmethod
    def read(self, topics: Collection[str]) -> Iterator[tuple[str, bytes]]:
        """Those topics' messages, in the order that they were logged in."""
