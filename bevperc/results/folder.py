"""The folder that a run writes. It never shows another run's results as its own, and never deletes them unasked."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import ValidationError

from bevperc.config import Strict
from bevperc.errors import DatasetError
from bevperc.files import SCRATCH_PATTERN, remove, replacing

RUN, SCENES, EARLIER = "run.json", "scenes", "earlier"
ASSEMBLED = ("detection.json", "tracking.json", "maps")  # These are made from the scenes, once the run is through.
MAX_NAME_BYTES = 255


class Run(Strict):
    settings: dict[str, Any]
    finished: bool = False
    scenes: tuple[str, ...] = ()
    failed: dict[str, str]
    arithmetic: str | None = None  # What the scenes were really computed in.
    warnings: dict[str, dict[str, int]] | None = None  # For each scene that has any, how many of each kind.


class RunFolder:
    """With `overwrite`, results that no longer apply are deleted. Otherwise they move to `earlier`."""

    def __init__(self, path: Path, *, overwrite: bool = False) -> None:
        self.path, self._overwrite = path.resolve(), overwrite
        self.previous: Run | None = None  # The run that was here when this one claimed the folder.
        self._archive: Path | None = None

    def scene(self, name: str) -> Path:
        """A log's name can be a path, and a dataset's tables can hold anything."""
        escaped = name.replace("%", "%25").replace("/", "%2F").replace("\0", "%00")
        escaped = "%2E" + escaped[1:] if escaped.startswith(".") else escaped or "%"
        if len(os.fsencode(escaped)) > MAX_NAME_BYTES:
            raise DatasetError(
                f"Its name is over {MAX_NAME_BYTES} bytes as a folder's. Run it from a folder nearer to it."
            )
        return self.path / SCENES / escaped

    def read(self) -> Run | None:
        try:
            return Run.model_validate_json((self.path / RUN).read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValidationError):
            return None

    def write(self, run: Run, folder: Path | None = None) -> None:
        with replacing((folder or self.path) / RUN) as scratch:
            scratch.write_text(run.model_dump_json(indent=2) + "\n", encoding="utf-8")

    @contextmanager
    def claimed(self, settings: dict[str, Any]) -> Iterator[None]:
        """Makes it ready for a run with these settings, and closes it to any other meanwhile."""
        ours = (RUN, SCENES, EARLIER, *ASSEMBLED)
        if self.read() is None and (taken := [name for name in ours if (self.path / name).exists()]):
            raise DatasetError(
                f"{self.path / taken[0]} is not from `bevperc run`, so it was left alone. Choose another --out."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout as error:
            raise DatasetError(f"Another run is writing to {self.path}. Wait, or choose another --out.") from error
        with lock:
            for scratch in (*self.path.glob(SCRATCH_PATTERN), *self.path.glob(f"{SCENES}/{SCRATCH_PATTERN}")):
                remove(scratch)  # A killed run left it.
            self.previous = self.read()
            if self.previous and self.previous.settings != settings:
                self.set_aside(*self.path.glob(f"{SCENES}/*"))
            self.write(Run(settings=settings, failed={}))
            yield

    def set_aside(self, *scenes: Path) -> None:
        """Takes these scenes' folders out of the way, with all that was assembled from them."""
        for path in (*scenes, *(self.path / name for name in ASSEMBLED)):
            if not os.path.lexists(path):
                continue
            if self._overwrite:
                remove(path)
            else:
                target = self._open_archive() / path.relative_to(self.path)
                target.parent.mkdir(exist_ok=True)
                path.rename(target)

    def _open_archive(self) -> Path:
        """`earlier` itself the first time, then `earlier/2` and so on. Each has the `run.json` that was replaced."""
        if self._archive is None:
            numbered = (self.path / EARLIER / (str(number) if number > 1 else "") for number in count(1))
            self._archive = next(folder for folder in numbered if not folder.exists())
            self._archive.mkdir()
            if self.previous:
                self.write(self.previous, self._archive)
        return self._archive
