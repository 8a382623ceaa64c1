"""The folder that a run writes, which never shows another run's results as its own."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from bevperc.config import Strict
from bevperc.errors import DatasetError
from bevperc.files import replacing

RUN, SCENES, EARLIER = "run.json", "scenes", "earlier"
ASSEMBLED = ("detection.json", "tracking.json", "maps")  # From the scenes, once the run is through.


class Run(Strict):
    settings: dict[str, Any]
    finished: bool = False
    scenes: tuple[str, ...] = ()
    failed: dict[str, str]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()

    def scene(self, name: str) -> Path:
        """A log's name can be a path, and a dataset's tables can hold anything."""
        escaped = name.replace("%", "%25").replace("/", "%2F")
        return self.path / SCENES / ("%2E" + escaped[1:] if escaped.startswith(".") else escaped or "%")

    def read(self) -> Run | None:
        try:
            return Run.model_validate_json((self.path / RUN).read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValidationError):
            return None

    def write(self, run: Run) -> None:
        with replacing(self.path / RUN) as scratch:
            scratch.write_text(run.model_dump_json(indent=2) + "\n", encoding="utf-8")

    @contextmanager
    def claimed(self, settings: dict[str, Any]) -> Iterator[None]:
        """Ready for a run with these settings, and closed to any other meanwhile."""
        ours = (RUN, SCENES, EARLIER, *ASSEMBLED)
        if self.read() is None and (taken := [name for name in ours if (self.path / name).exists()]):
            raise DatasetError(
                f"{self.path / taken[0]} is not from `bevperc run`, so it was left alone. Choose another --out."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / ".lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise DatasetError(f"Another run is writing to {self.path}. Wait, or choose another --out.") from error
            for scratch in (*self.path.glob(".*.partial"), *self.path.glob(f"{SCENES}/.*.partial")):
                _remove(scratch)  # A killed run's.
            if (previous := self.read()) and previous.settings != settings:
                for scene in self.path.glob(f"{SCENES}/*"):
                    self.set_aside(scene)
            for name in ASSEMBLED:
                self.set_aside(self.path / name)
            self.write(Run(settings=settings, failed={}))
            yield

    def set_aside(self, path: Path) -> None:
        """Into `earlier`, in place of whatever had its name there."""
        if path.exists():
            target = self.path / EARLIER / path.relative_to(self.path)
            target.parent.mkdir(parents=True, exist_ok=True)
            _remove(target)
            path.rename(target)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
