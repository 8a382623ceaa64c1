"""Checksums, atomic writes and the cache folder."""

import ctypes
import errno
import fcntl
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

CHUNK_BYTES = 2**20
SCRATCH_PATTERN = f".*.{'[0-9a-f]' * 8}.partial"
AT_FDCWD, RENAME_EXCHANGE = -100, 2  # Linux's.


def user_path(path: str | Path) -> Path:
    """With `~` expanded. `Path.expanduser` would raise for a user who does not exist."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "bevperc"
    return user_path(os.environ.get("BEVPERC_CACHE") or default)


def sha256(content: bytes | str) -> str:
    return hashlib.sha256(
        content.encode(errors="backslashreplace") if isinstance(content, str) else content
    ).hexdigest()


def file_sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()


def file_stamp(path: Path) -> tuple[int, int, int] | None:
    """Its size and times, which tell that it has changed without reading it. None if it cannot be found."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def scratch_beside(path: Path) -> Path:
    """An unused name on the same file system as `path`, from which a rename is atomic."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name[:48]}.{uuid.uuid4().hex[:8]}.partial")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a file to write, which takes the place of `path` only if the block succeeds."""
    scratch = scratch_beside(path)
    scratch.touch()
    try:
        with _in_use(scratch):
            yield scratch
            _flush(scratch)
            scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def replacing_folder(folder: Path) -> Iterator[Path]:
    """The same for a folder and all that it holds."""
    scratch = scratch_beside(folder)
    scratch.mkdir()
    try:
        with _in_use(scratch):
            yield scratch
            for path in scratch.rglob("*"):
                _flush(path)
            _rename_folder(scratch, folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def remove_abandoned(folder: Path) -> None:
    """Removes the scratch files and folders that killed processes left there."""
    for scratch in folder.glob(SCRATCH_PATTERN):
        with suppress(OSError), _in_use(scratch) as was_free:
            if was_free:
                remove(scratch)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def _in_use(path: Path) -> Iterator[bool]:
    """Holds a lock on the path itself, which the system drops if we are killed. Yields whether it got one."""
    descriptor, locked = os.open(path, os.O_RDONLY), False
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            locked = True
        yield locked
    finally:
        os.close(descriptor)


def _flush(path: Path) -> None:
    """A power cut could otherwise leave the new name on empty files. A network disk says it is full only here."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _rename_folder(new: Path, old: Path) -> None:
    """Whatever was at `old` ends up at `new`."""
    try:
        new.rename(old)
        return
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    if renameat2 and renameat2(AT_FDCWD, bytes(new), AT_FDCWD, bytes(old), RENAME_EXCHANGE) == 0:
        return
    aside = old.rename(scratch_beside(old).with_suffix(".old"))  # NFS and macOS cannot swap them in one step.
    try:
        new.rename(old)
    finally:
        aside.rename(new if old.exists() else old)
