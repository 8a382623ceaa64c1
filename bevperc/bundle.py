"""A bundle: the folder that export writes and the runtime reads."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import safetensors.torch
from pydantic import Field, ValidationError
from torch import Tensor

from bevperc.config import Config, Strict, describe
from bevperc.errors import BundleError
from bevperc.files import scratch_beside, sha256
from bevperc.tensors import TensorSpec

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
WEIGHTS = "weights.safetensors"


class StageEntry(Strict):
    name: str
    per_camera: bool  # If so, its graph also runs with any other length of first axis.
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]

    @property
    def file(self) -> str:
        return f"{self.name}.onnx"


class Manifest(Strict):
    format_version: int = FORMAT_VERSION
    config: Annotated[Config, Field(discriminator="model")]
    precision: Literal["fp32"]
    random_weights: bool
    stages: tuple[StageEntry, ...]
    state: dict[str, str]  # Each state output, and the input that it becomes in the next frame.
    checksums: dict[str, str]


class Bundle:
    """Hands out a file's content only after checking it against the manifest."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.manifest = _read_manifest(self.folder / MANIFEST)

    def read(self, name: str) -> bytes:
        file = self.folder / name
        if not file.is_file():
            raise BundleError(f"{file} is missing. Copy or export the bundle again.")
        content = file.read_bytes()
        if sha256(content) != self.manifest.checksums.get(name):
            raise BundleError(f"{file} is truncated or altered. Copy or export the bundle again.")
        return content

    def weights(self) -> dict[str, Tensor]:
        return safetensors.torch.load(self.read(WEIGHTS))


def _read_manifest(file: Path) -> Manifest:
    if not file.is_file():
        raise BundleError(f"{file.parent} is not a bundle: it has no {MANIFEST}. `bevperc export` makes one.")
    try:
        content = json.loads(file.read_bytes())
        if content["format_version"] > FORMAT_VERSION:
            raise BundleError(
                f"{file.parent} has bundle format {content['format_version']}, and this bevperc reads up to "
                f"{FORMAT_VERSION}. Upgrade bevperc."
            )
        return Manifest.model_validate(content)
    except (ValueError, KeyError, TypeError) as error:
        reason = describe(error) if isinstance(error, ValidationError) else repr(error)
        raise BundleError(f"{file} is damaged ({reason}). Copy or export the bundle again.") from error


@contextmanager
def writing_bundle(folder: Path) -> Iterator[Path]:
    """Yields an empty folder, which takes the place of `folder` only if the block succeeds."""
    folder = folder.resolve()
    _check_replaceable(folder)
    new, old = scratch_beside(folder), scratch_beside(folder)
    new.mkdir()
    try:
        yield new
        _check_replaceable(folder)  # An export is slow enough for files to have arrived since.
        if folder.exists():
            folder.rename(old)
        new.rename(folder)
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        shutil.rmtree(new, ignore_errors=True)
        shutil.rmtree(old, ignore_errors=True)


def _check_replaceable(folder: Path) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise BundleError(f"{folder} is a file. Choose another --out.")
    if folder == Path.cwd():
        raise BundleError("A bundle cannot replace the current folder. Choose another --out.")
    try:  # Only the list of files is read, so that a bundle which no longer opens can be exported again.
        ours = {MANIFEST, *json.loads((folder / MANIFEST).read_bytes())["checksums"]}
    except (OSError, ValueError, KeyError, TypeError):
        ours = set()
    if others := sorted(path.name for path in folder.iterdir() if path.name not in ours):
        raise BundleError(
            f"{folder} holds files that no manifest lists ({', '.join(others[:3])}), so it was left "
            "alone. Move them, or choose another --out."
        )
