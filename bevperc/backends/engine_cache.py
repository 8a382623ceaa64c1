"""Built TensorRT engines, kept outside the bundle so that a read-only bundle still runs."""

import functools
import logging
from collections.abc import Callable
from pathlib import Path

import bevperc_plugins
from bevperc.errors import BackendError
from bevperc.files import cache_folder, replacing, sha256

logger = logging.getLogger(__name__)


def cache_path(*key: str, suffix: str) -> Path:
    """A file whose name changes with any part of `key`, and with our kernels' source."""
    return cache_folder() / "engines" / (sha256(repr((*key, _kernels_checksum()))) + suffix)


def cached(file: Path, build: Callable[[], bytes]) -> bytes:
    """The engine in `file`, built anew if it is absent or does not match its checksum."""
    checksum = file.with_suffix(".sha256")
    if file.exists() and checksum.exists():
        engine = file.read_bytes()
        if sha256(engine).encode() == checksum.read_bytes():
            return engine
        logger.warning("The cached engine %s is damaged; building it again", file)
    engine = build()
    store(file, engine)
    store(checksum, sha256(engine).encode())
    return engine


def store(file: Path, content: bytes) -> None:
    try:
        with replacing(file) as scratch:
            scratch.write_bytes(content)
    except OSError as error:
        raise BackendError(
            f"Cannot write to the engine cache, {file.parent}: {error.strerror}. Set BEVPERC_CACHE to another folder."
        ) from error


@functools.cache
def _kernels_checksum() -> str:
    sources = sorted(Path(bevperc_plugins.__file__).parent.rglob("*.py"))
    return sha256(b"".join(source.read_bytes() for source in sources))
