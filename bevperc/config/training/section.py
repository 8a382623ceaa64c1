"""Reading a training config so that no setting is overlooked."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from pydantic import ConfigDict, TypeAdapter, ValidationError

from bevperc.errors import ConfigError

Settings = dict[str, Any]

# These leave inference alone wherever they appear, or only repeat what the weights' shapes will confirm.
HARMLESS = re.compile(
    r"init_cfg|pretrained|train_cfg|loss.*|dropout.*|.*_drop|.*drop_(path_)?rate|with_cp|(bn_)?momentum|"
    r"requires_grad|inplace|frozen_stages|norm_eval|in_channels|backend_args|file_client_args|_scope_"
)
BATCH_NORM = re.compile(r"(naiveSync|MMSync|Sync)?BN([123]d)?")
BN, LN, RELU = {"type": "BN"}, {"type": "LN"}, {"type": "ReLU"}
REQUIRED: Any = object()


class Section:
    """One mapping of a training config. It remembers which keys were read, so that the rest can be refused."""

    def __init__(self, values: object, path: str) -> None:
        if not isinstance(values, dict):
            raise ConfigError(f"{path} is {_brief(values)}; expected a mapping of settings.")
        self.path, self._values = path, values
        self._read: set[str] = set()
        self._children: dict[str, Section] = {}

    def __contains__(self, key: str) -> bool:
        return self._values.get(key) is not None

    def name(self, key: str) -> str:
        return f"{self.path}.{key}".lstrip(".")

    def get(self, key: str, kind: Any, default: Any = REQUIRED) -> Any:
        """The value as a `kind`. `default` is what the training code takes when it is absent or null."""
        self._read.add(key)
        if key not in self:
            if default is REQUIRED:
                raise ConfigError(f"{self.name(key)} is missing. Give the whole config that training wrote.")
            return default
        try:
            return TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False)).validate_python(self._values[key])
        except ValidationError as error:
            reason = error.errors()[0]["msg"]
            raise ConfigError(f"{self.name(key)} is {_brief(self._values[key])}. {reason}.") from error

    def section(self, key: str, default: Any = REQUIRED) -> "Section":
        return self._children.setdefault(key, Section(self.get(key, Any, default), self.name(key)))

    def optional(self, key: str) -> "Section | None":
        return self.section(key) if key in self else None

    def type(self, *implemented: str) -> str:
        if (name := _type_name(self.get("type", str))) not in implemented:
            self.refuse("type", " or ".join(implemented))
        return name

    def defaults(self, **implemented: object) -> None:
        """We implement these settings only at these values, which are also the training code's defaults."""
        for key, value in implemented.items():
            self._read.add(key)
            if _essence(self._values.get(key, value)) != value:
                self.refuse(key, value)

    def stated(self, **implemented: object) -> None:
        """The same, where the training code's default is something else."""
        self.defaults(**implemented)
        for key in implemented.keys() - self._values.keys():
            self.refuse(key, implemented[key])

    def ignore(self, *keys: str) -> None:
        self._read.update(keys)

    def refuse(self, key: str, implemented: object) -> NoReturn:
        value = _brief(self._values[key]) if key in self._values else "left at its default"
        raise ConfigError(f"{self.name(key)} is {value}, and bevperc implements only {implemented}.")

    def refuse_unread(self) -> None:
        for key, value in self._values.items():
            if key not in self._read and value is not None and not HARMLESS.fullmatch(str(key)):
                raise ConfigError(
                    f"{self.name(key)} ({_brief(value)}) may change the model's answers, and bevperc does not "
                    "implement it. A head can be attached as `own_head`; if only training reads it, delete it."
                )
        for child in self._children.values():
            child.refuse_unread()

    def pipeline(self, implemented: Iterable[str], bookkeeping: Sequence[str]) -> dict[str, "Section"]:
        """A dataset's steps by type, less those that only load labels or pack tensors."""
        steps = {}
        for index, values in enumerate(self.get("pipeline", list[Any])):
            step = Section(values, self.name(f"pipeline[{index}]"))
            if _type_name(step.get("type", str)) in bookkeeping:
                continue
            if (name := step.type(*implemented)) in steps:
                raise ConfigError(f"{step.path} is a second {name}, and bevperc implements only one.")
            steps[name] = step
        return _Steps(steps, self.name("pipeline"))


class _Steps(dict[str, Section]):
    def __init__(self, steps: dict[str, Section], path: str) -> None:
        super().__init__(steps)
        self._path = path

    def __missing__(self, name: str) -> NoReturn:
        raise ConfigError(f"{self._path} has no {name}, and bevperc implements this model only with one.")


def agree(name: str, values: Sequence[float], other_name: str, others: Sequence[float]) -> None:
    pairs = zip(values, others, strict=False)
    if len(values) != len(others) or not all(math.isclose(a, b, rel_tol=1e-6, abs_tol=1e-6) for a, b in pairs):
        first, second = ([round(value, 6) for value in side] for side in (values, others))
        raise ConfigError(f"{name} gives {first}, but {other_name} gives {second}. They must agree.")


def _type_name(name: str) -> str:
    name = name.rpartition(".")[2]  # Less any scope, such as `mmdet.`.
    return "BN" if BATCH_NORM.fullmatch(name) else name


def _essence(value: Any) -> Any:
    """What is left of a setting when only inference counts."""
    if not isinstance(value, dict):
        return value
    return {
        key: _type_name(item) if key == "type" and isinstance(item, str) else _essence(item)
        for key, item in value.items()
        if not HARMLESS.fullmatch(str(key)) and (key, item) != ("eps", 1e-5)
    }


def _brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
