"""Reading a training checkpoint without running any code that it holds."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bevperc.config import is_url
from bevperc.errors import CheckpointError
from bevperc.export.download import download


class _Inert:
    """Takes the place of a class or function that a checkpoint names, and drops what it is given."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class Checkpoint(NamedTuple):
    weights: dict[str, Tensor]
    config: str | None  # The training config's text.


def read_checkpoint(source: str) -> Checkpoint:
    """The weights in a file or at a URL, free of the wrappers that training puts around them."""
    if not is_url(source):
        return _read_file(Path(source))
    file = download(source)
    try:
        return _read_file(file)
    except CheckpointError as error:
        file.unlink()  # Perhaps a login page; the next try must fetch it anew.
        raise CheckpointError(f"What {source} served is not a checkpoint. {error}") from error


def _read_file(file: Path) -> Checkpoint:
    if not file.is_file():
        raise CheckpointError(f"The checkpoint {file} is not a file. Check --checkpoint.")
    try:
        content = _unpickle(file)
    except Exception as error:  # A damaged file can fail in any way.
        raise CheckpointError(
            f"{file} is not a PyTorch checkpoint that can be read safely ({type(error).__name__}). It may be "
            "truncated, or hold code. Save the weights again with torch.save(model.state_dict(), ...)."
        ) from error
    state = content.get("state_dict", content) if isinstance(content, Mapping) else None
    if not isinstance(state, Mapping) or not state or not all(isinstance(v, Tensor) for v in state.values()):
        raise CheckpointError(f"{file} holds no state dict, bare or under the key 'state_dict'.")
    weights = {
        str(key).removeprefix("module."): tensor.detach()
        for key, tensor in state.items()
        if not str(key).endswith(".num_batches_tracked")
    }
    match content.get("meta"):
        case {"cfg": str(text)} | {"config": str(text)}:  # mmengine's, and mmcv's.
            return Checkpoint(weights, text)
    return Checkpoint(weights, None)


def _unpickle(file: Path) -> Any:
    # Training frameworks pickle their own objects beside the weights. Each name needs a class of its own.
    names = torch.serialization.get_unsafe_globals_in_checkpoint(file) if zipfile.is_zipfile(file) else []
    with torch.serialization.safe_globals([(type("Inert", (_Inert,), {}), name) for name in names]):
        return torch.load(file, map_location="cpu", weights_only=True)
