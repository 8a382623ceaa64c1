"""Built TensorRT engines, kept outside the bundle so that a read-only bundle still runs."""

import functools
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

import bevperc_plugins
from bevperc.errors import BackendError
from bevperc.files import cache_folder, replacing, sha256

logger = logging.getLogger(__name__)


def cache_path(*key: str, suffix: str) -> Path:
    """A file whose name changes with any part of `key`, and with our kernels' source."""
    return cache_folder() / "engines" / (sha256(repr((*key, _kernels_checksum()))) + suffix)


def cached(file: Path, build: Callable[[], bytes]) -> bytes:
    """The engine in `file`, built anew if it is absent or damaged. Of workers that start together, one builds it."""
    if (engine := read(file)) is not None:
        return engine
    with _writing(), FileLock(file.parent / "build.lock"):  # Builds time their kernels, so they must not overlap.
        if (engine := read(file)) is None:
            if file.exists():
                logger.warning("The cached engine %s is damaged; building it again", file)
            keep(file, engine := build())
    return engine


def read(file: Path) -> bytes | None:
    """What `keep` left, if it is whole. TensorRT may crash on anything else."""
    with suppress(FileNotFoundError, NotADirectoryError):
        content = file.read_bytes()
        if sha256(content).encode() == file.with_suffix(".sha256").read_bytes():
            return content
    return None


def keep(file: Path, content: bytes) -> None:
    store(file, content)
    store(file.with_suffix(".sha256"), sha256(content).encode())


def store(file: Path, content: bytes) -> None:
    with _writing(), replacing(file) as scratch:
        scratch.write_bytes(content)


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BackendError(
            f"Cannot write to the engine cache in {cache_folder()}: {error.strerror}. "
            "Set BEVPERC_CACHE to another folder."
        ) from error


@functools.cache
def _kernels_checksum() -> str:
    sources = sorted(Path(bevperc_plugins.__file__).parent.rglob("*.py"))
    return sha256(b"".join(source.read_bytes() for source in sources))
