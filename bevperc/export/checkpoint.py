"""Reading a training checkpoint without running any code that it holds."""

import pickletools
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bevperc.config import is_url
from bevperc.errors import CheckpointError
from bevperc.export.download import download
from bevperc.files import user_path


class _Inert(list[object]):
    """Takes the place of a class or function that a checkpoint names, and drops what it is given."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class _InertMapping:
    """The same for a mapping. PyTorch's safe loader puts items only into a plain dict or `OrderedDict`."""

    def __new__(cls, *args: object, **kwargs: object) -> Any:
        return OrderedDict()


class Checkpoint(NamedTuple):
    weights: dict[str, Tensor]
    config: str | None  # The training config's text.


def read_checkpoint(source: str) -> Checkpoint:
    """The weights in a file or at a URL, free of the wrappers that training puts around them."""
    if not is_url(source):
        return _read_file(user_path(source))
    return download(source, _read_file)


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


def renamed(weights: Mapping[str, Tensor], prefixes: Mapping[str, str | None]) -> dict[str, Tensor]:
    """Each key with the longest of `prefixes` that it starts with replaced. None drops those weights."""
    if unused := [prefix for prefix in prefixes if not any(key.startswith(prefix) for key in weights)]:
        raise CheckpointError(f"rename_weights names {unused[0]}, and no key of the checkpoint starts with that.")
    found = {}
    for key, tensor in weights.items():
        prefix = max((each for each in prefixes if key.startswith(each)), key=len, default="")
        if (replacement := prefixes.get(prefix, "")) is not None:
            if (new := replacement + key.removeprefix(prefix)) in found:
                raise CheckpointError(f"rename_weights gives two weights the key {new}.")
            found[new] = tensor
    return found


def _unpickle(file: Path) -> Any:
    """Training frameworks pickle their own objects beside the weights. Each name gets a stand-in of its own."""
    names, mappings = [], set[str]()
    if zipfile.is_zipfile(file):
        names = torch.serialization.get_unsafe_globals_in_checkpoint(file)
        with zipfile.ZipFile(file) as archive:
            mappings = _classes_given_items(archive.read(next(n for n in archive.namelist() if n.endswith("data.pkl"))))
    stand_ins = [(type("Inert", (_InertMapping if name in mappings else _Inert,), {}), name) for name in names]
    with torch.serialization.safe_globals(list(stand_ins)):
        return torch.load(file, map_location="cpu", weights_only=True)


def _classes_given_items(pickled: bytes) -> set[str]:
    """The names of the classes whose objects the pickle sets items on. It follows the stack, and runs nothing."""
    stack: list[object] = []  # A class's name stands for it, and for any object that it makes.
    memo, found = dict[object, object](), set[str]()
    for opcode, argument, _ in pickletools.genops(pickled):
        taken = opcode.stack_before
        if pickletools.markobject in taken:
            while stack.pop() is not pickletools.markobject:
                pass
            taken = taken[: taken.index(pickletools.markobject)]
        operands = [stack.pop() for _ in taken][::-1]
        if opcode.name == "GLOBAL":
            stack.append(str(argument).replace(" ", "."))
        elif opcode.name.endswith("PUT"):
            memo[argument] = stack[-1]
        elif opcode.name.endswith("GET"):
            stack.append(memo[argument])
        elif opcode.name == "MARK":
            stack.append(pickletools.markobject)
        elif opcode.stack_after:
            keeps_class = opcode.name.startswith(("REDUCE", "NEWOBJ", "BUILD", "SETITEM", "APPEND"))
            stack.append(operands[0] if keeps_class else None)
        if opcode.name.startswith("SETITEM") and isinstance(stack[-1], str):
            found.add(stack[-1])
    return found
