"""A bundle: the folder that export writes and the runtime reads."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import safetensors.torch
from pydantic import BeforeValidator, SerializeAsAny, ValidationError
from torch import Tensor

from bevperc.config import ModelConfig, Strict, View, describe
from bevperc.errors import BundleError, ConfigError
from bevperc.files import file_sha256, remove_abandoned, replacing_folder, sha256
from bevperc.models import find_family
from bevperc.tensors import Precision, TensorSpec

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
WEIGHTS = "weights.safetensors"
CHECKSUM = "manifest_checksum"


class StageEntry(Strict):
    name: str
    per_camera: bool = False  # If so, its graph also runs with any other length of first axis.
    row_sizes: str | None = None  # If set, so does its graph. This input is zero in the rows that can be skipped.
    imported: bool = False  # If so, it is the user's own graph, and no module of ours equals it.
    int8_layers: int = 0
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]

    @property
    def file(self) -> str:
        return f"{self.name}.onnx"


def _in_its_family(config: Any) -> Any:
    return find_family(config.get("model")).config.model_validate(config) if isinstance(config, dict) else config


class Manifest(Strict):
    format_version: int = FORMAT_VERSION
    config: Annotated[SerializeAsAny[ModelConfig], BeforeValidator(_in_its_family)]
    views: dict[str, View]
    precision: Precision
    random_weights: bool
    stages: tuple[StageEntry, ...]
    state: dict[str, str]  # Each state output, and the input that it becomes in the next frame.
    checksums: dict[str, str]


class Bundle:
    """Hands out a file's content only after checking it against the manifest."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.manifest, self.checksum = _read_manifest(self.folder / MANIFEST)  # That tells it from any other.

    def read(self, name: str) -> bytes:
        content = self._existing(name).read_bytes()
        self._compare(name, sha256(content))
        return content

    def check_files(self) -> None:
        """Checks all of them, though a backend reads only some."""
        for name in self.manifest.checksums:
            self._compare(name, file_sha256(self._existing(name)))

    def weights(self) -> dict[str, Tensor]:
        return safetensors.torch.load(self.read(WEIGHTS))

    def _existing(self, name: str) -> Path:
        if not (file := self.folder / name).is_file():
            raise BundleError(f"{file} is missing. Copy or export the bundle again.")
        return file

    def _compare(self, name: str, checksum: str) -> None:
        if checksum != self.manifest.checksums.get(name):
            raise BundleError(f"{self.folder / name} is truncated or altered. Copy or export the bundle again.")


def _read_manifest(file: Path) -> tuple[Manifest, str]:
    if not file.is_file():
        raise BundleError(f"{file.parent} is not a bundle: it has no {MANIFEST}. `bevperc export` makes one.")
    try:
        content = json.loads(file.read_bytes())
        if content["format_version"] > FORMAT_VERSION:
            raise BundleError(
                f"{file.parent} has bundle format {content['format_version']}, and this bevperc reads up to "
                f"{FORMAT_VERSION}. Upgrade bevperc."
            )
        if (checksum := content.pop(CHECKSUM)) != manifest_checksum(content):
            raise BundleError(f"{file} has been altered. To change a setting, change the config and export again.")
        return Manifest.model_validate(content), checksum
    except ConfigError as error:
        raise BundleError(f"{file.parent} is of a model family that is not installed: {error}") from error
    except (ValueError, KeyError, TypeError) as error:
        reason = describe(error) if isinstance(error, ValidationError) else repr(error)
        raise BundleError(f"{file} is damaged ({reason}). Copy or export the bundle again.") from error


def checksums(folder: Path) -> dict[str, str]:
    return {file.name: file_sha256(file) for file in sorted(folder.iterdir()) if file.name != MANIFEST}


def write_manifest(folder: Path, manifest: Manifest) -> None:
    content = manifest.model_dump(mode="json")
    content[CHECKSUM] = manifest_checksum(content)
    (folder / MANIFEST).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def manifest_checksum(content: dict[str, Any]) -> str:
    """It covers what the manifest says, so that changed line endings do not matter."""
    return sha256(json.dumps(content, sort_keys=True, separators=(",", ":")))


@contextmanager
def writing_bundle(folder: Path) -> Iterator[Path]:
    """Yields an empty folder, which takes the place of `folder` only if the block succeeds."""
    folder = folder.resolve()
    try:
        _check_replaceable(folder)
        remove_abandoned(folder.parent)
        with replacing_folder(folder) as new:
            yield new
            _check_replaceable(folder)  # An export is slow enough for files to have arrived since.
    except OSError as error:
        raise BundleError(f"Cannot write {folder} ({error}). Whatever was there is unchanged.") from error


def _check_replaceable(folder: Path) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise BundleError(f"{folder} is a file. Choose another --out.")
    if folder == Path.cwd():
        raise BundleError("A bundle cannot replace the current folder. Choose another --out.")
    try:  # Only the list of files is read, so that a bundle which no longer opens can be exported again.
        content = json.loads((folder / MANIFEST).read_bytes())
        ours = {MANIFEST, *content["checksums"]} if CHECKSUM in content and WEIGHTS in content["checksums"] else set()
    except (OSError, ValueError, KeyError, TypeError):
        ours = set()
    if others := sorted(path.name for path in folder.iterdir() if path.name not in ours):
        raise BundleError(
            f"{folder} holds files that are not a bundle's ({', '.join(others[:3])}), so it was left "
            "alone. Move them, or choose another --out."
        )
