"""Fetching a published checkpoint, once."""

import http.client
import urllib.parse
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from rich.progress import DownloadColumn

from bevperc.errors import CheckpointError
from bevperc.files import cache_folder, remove_abandoned, replacing, sha256
from bevperc.terminal import printable, progress_bar

TIMEOUT_SECONDS = 30
CHUNK_BYTES = 2**20

Content = TypeVar("Content")


def download(url: str, read: Callable[[Path], Content]) -> Content:
    """What `read` makes of the file at `url`. Only a file that it accepts is cached, or stays in the cache."""
    file = cache_folder() / "checkpoints" / f"{sha256(url)[:32]}.pth"
    if file.exists():
        with suppress(CheckpointError):
            return read(file)
        file.unlink()
    remove_abandoned(file.parent)
    try:
        with replacing(file) as scratch:
            _fetch(url, scratch)
            return read(scratch)
    except CheckpointError as error:
        raise CheckpointError(
            f"What {url} served is not a checkpoint: a login page, perhaps, or a file that was cut short. "
            "Fetch it yourself and pass --checkpoint FILE."
        ) from error
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise CheckpointError(
            f"Could not download {url}: {error}. Try again, or fetch it yourself and pass --checkpoint FILE."
        ) from error


def _fetch(url: str, file: Path) -> None:
    with (
        urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response,
        file.open("wb") as copy,
        progress_bar(DownloadColumn()) as progress,
    ):
        size = response.length
        task = progress.add_task(printable(Path(urllib.parse.urlparse(url).path).name), total=size)
        while chunk := response.read(CHUNK_BYTES):
            progress.advance(task, copy.write(chunk))
        if size is not None and copy.tell() != size:
            raise OSError(f"the connection closed after {copy.tell()} of {size} bytes")
