"""Fetching a published checkpoint, once."""

import http.client
import urllib.parse
import urllib.request
from pathlib import Path

from rich.progress import DownloadColumn

from bevperc.errors import CheckpointError
from bevperc.files import cache_folder, replacing, sha256
from bevperc.progress import progress_bar

TIMEOUT_SECONDS = 30
CHUNK_BYTES = 2**20


def download(url: str) -> Path:
    """The cached copy of `url`. A download that breaks off leaves nothing behind."""
    file = cache_folder() / "checkpoints" / f"{sha256(url)[:32]}.pth"
    if not file.exists():
        try:
            with replacing(file) as scratch:
                _fetch(url, scratch)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise CheckpointError(
                f"Could not download {url}: {error}. Try again, or fetch it yourself and pass --checkpoint FILE."
            ) from error
    return file


def _fetch(url: str, file: Path) -> None:
    with (
        urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response,
        file.open("wb") as copy,
        progress_bar(DownloadColumn()) as progress,
    ):
        size = response.length
        task = progress.add_task(Path(urllib.parse.urlparse(url).path).name, total=size)
        while chunk := response.read(CHUNK_BYTES):
            progress.advance(task, copy.write(chunk))
        if size is not None and copy.tell() != size:
            raise OSError(f"the connection closed after {copy.tell()} of {size} bytes")
