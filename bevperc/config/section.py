"""Reading a training config so that no setting is overlooked."""

import difflib
import functools
import math
import re
from collections.abc import Collection, Sequence
from typing import Any, NoReturn

from pydantic import ConfigDict, TypeAdapter, ValidationError

from bevperc.config.fields import Settings, look_up, nested
from bevperc.config.files import FILL_IN
from bevperc.config.reading import Blocker, Reading, Unreadable

# These leave inference alone wherever they appear, or only repeat what the weights' shapes will confirm.
HARMLESS = re.compile(
    r"init_cfg|pretrained|train_cfg|loss.*|dropout.*|.*_drop|.*drop_(path_)?rate|with_cp|(bn_)?momentum|"
    r"requires_grad|inplace|frozen_stages|norm_eval|in_channels|backend_args|file_client_args|_scope_"
)
BATCH_NORM = re.compile(r"(naiveSync|MMSync|Sync)?(BN|BatchNorm)([123]d)?")
BN, LN, RELU = {"type": "BN"}, {"type": "LN"}, {"type": "ReLU"}
DEFAULT_EPS = 1e-5
REQUIRED: Any = object()
MIN_LIKENESS = 0.75  # Of two class names, for one to be suggested as a fork of the other.


class Section:
    """One mapping of a training config. It remembers which keys were read, so that the rest can be refused.

    A value that we do not implement is noted as a blocker, and reading goes on. One that leaves nothing to go on
    with raises `Unreadable`.
    """

    def __init__(self, values: object, path: str, reading: Reading) -> None:
        if not isinstance(values, dict):
            raise Unreadable(Blocker(f"{path} is {_brief(values)}; expected a mapping of settings."))
        self.path, self.reading = path, reading
        ignored = [key for key in values if self.name(key) in reading.rules.ignore]
        reading.ignored += [f"{self.name(key)}, as training.ignore says" for key in ignored]
        self._values = {key: value for key, value in values.items() if key not in ignored}
        self._read: set[str] = set()
        self._children: dict[str, Section] = {}

    def __contains__(self, key: str) -> bool:
        return self._values.get(key) is not None

    def name(self, key: str) -> str:
        return f"{self.path}.{key}".lstrip(".")

    def get(self, key: str, kind: Any, default: Any = REQUIRED, *, ours: str | None = None) -> Any:
        """The value as a `kind`. `default` is what the training code takes when it is absent or null.

        `ours` names the setting that means the same, whose value stands in for one that is missing or wrong.
        """
        self._read.add(key)
        if key not in self and default is not REQUIRED:
            return default
        reason = f"{self.name(key)} is missing."
        if key in self:
            try:
                return _adapter(kind).validate_python(self._values[key])
            except ValidationError as error:
                reason = f"{self.name(key)} is {_brief(self._values[key])}. {error.errors()[0]['msg']}."
        if ours and self.reading.states(ours):
            try:
                return _adapter(kind).validate_python(look_up(self.reading.own, ours))
            except ValidationError:
                reason += f" Nor does `{ours}` fit there."
        raise Unreadable(Blocker(reason, nested(ours, FILL_IN) if ours else None))

    def section(self, key: str, default: Any = REQUIRED) -> "Section":
        if key not in self._children:
            self._children[key] = Section(self.get(key, Any, default), self.name(key), self.reading)
        return self._children[key]

    def optional(self, key: str) -> "Section | None":
        return self.section(key) if key in self else None

    def class_name(self) -> str:
        """Its `type`, less any scope, or the stock class that the user says it equals."""
        name = self.get("type", str, "")
        same_as = self.reading.rules.same_as
        return _plain_name(same_as.get(name) or same_as.get(_plain_name(name), name))

    def type(self, *implemented: str) -> str:
        if (name := self.class_name()) in implemented:
            return name
        reason = f"{self.name('type')} is {name!r}, and bevperc implements only {' or '.join(implemented)} there."
        blocker = _unknown_class(reason, name, implemented)
        if not blocker.remedy or self.reading.is_replaced:
            raise Unreadable(blocker)
        self.reading.block(blocker.reason, blocker.remedy)
        return blocker.remedy["training"]["same_as"][name]  # Reading on as that class finds the other blockers now.

    def defaults(self, **implemented: object) -> None:
        """We implement these settings only at these values, which are also the training code's defaults."""
        for key, value in implemented.items():
            self._read.add(key)
            if key == "type" and key in self:
                self.type(str(value))
            elif self._essence(self._values.get(key, value)) != value:
                self.refuse(key, value)

    def stated(self, **implemented: object) -> None:
        """The same, where the training code's default is something else."""
        self.defaults(**implemented)
        for key in implemented.keys() - self._values.keys():
            if self.name(key) not in self.reading.rules.ignore:
                self.refuse(key, implemented[key])

    def batch_norm_eps(self, default: float) -> float:
        """That of `norm_cfg`. One that is given without an eps means PyTorch's."""
        if (norm := self.optional("norm_cfg")) is None:
            return default
        norm.type("BN")
        return norm.get("eps", float, DEFAULT_EPS)

    def ignore(self, *keys: str) -> None:
        self._read.update(keys)
        self.reading.ignored += [self.name(key) for key in keys if key in self]

    def abandon(self) -> None:
        """Its other settings are not worth reporting."""
        self._read.update(self._values)
        self._children.clear()

    def refuse(self, key: str, implemented: object) -> None:
        self._read.add(key)
        value = _brief(self._values[key]) if key in self._values else "left at its default"
        self.reading.block(f"{self.name(key)} is {value}, and bevperc implements only {implemented}.", certain=True)

    def unsupported(self, reason: str) -> NoReturn:
        raise Unreadable(Blocker(f"{self.path} {reason}", certain=True))

    def lacks(self, reason: str, remedy: Settings | None = None) -> NoReturn:
        raise Unreadable(Blocker(f"{self.path} {reason}", remedy))

    def agree(self, key: str, values: Sequence[float], other_name: str, others: Sequence[float]) -> None:
        if not close(values, others):
            first, second = ([round(value, 6) for value in side] for side in (values, others))
            self.reading.block(f"{self.name(key)} gives {first}, but {other_name} gives {second}. They must agree.")

    def refuse_unread(self) -> None:
        for key, value in self._values.items():
            if key in self._read or value is None:
                continue
            if HARMLESS.fullmatch(str(key)):
                self.reading.ignored.append(self.name(key))
            elif isinstance(value, dict) and (self.path.endswith(".heads") or str(key).endswith("_head")):
                remedy = {"own_head": {"onnx": FILL_IN, "replaces": self.name(key).removeprefix("model.")}}
                self.reading.block(f"{self.name(key)} is a head of your own. Attach it as `own_head`.", remedy)
            else:
                self.reading.block(
                    f"{self.name(key)} ({_brief(value)}) may change the model's answers, and bevperc does not "
                    "implement it. Ignore it only if inference never reads it.",
                    {"training": {"ignore": [self.name(key)]}},
                )
        for child in self._children.values():
            child.refuse_unread()

    def pipeline(self, implemented: Collection[str], bookkeeping: Collection[str]) -> "Pipeline":
        """A dataset's steps, less those that only load labels or pack tensors."""
        steps, reading = Pipeline(self.name("pipeline")), self.reading
        for index, values in enumerate(self.get("pipeline", list[Any], [])):
            step = Section(values, self.name(f"pipeline[{index}]"), reading)
            name = step.class_name()
            if name in bookkeeping or {name, step.get("type", str, "")} & set(reading.rules.ignore):
                reading.ignored.append(f"{step.path}, {name}")
            elif name in steps:
                reading.block(f"{step.path} is a second {name}, and bevperc implements only one.", certain=True)
            elif name in implemented:
                steps[name] = step
            else:
                steps.has_unknown = True
                reason = f"{step.path} is {name!r}, a step that bevperc does not know."
                blocker = _unknown_class(reason, name, [each for each in implemented if each not in self._step_names()])
                if not blocker.remedy:
                    reason += " Ignore it only if it loads labels, or if your settings state what it does."
                    blocker = Blocker(reason, {"training": {"ignore": [name]}})
                reading.block(blocker.reason, blocker.remedy)
        return steps

    def _step_names(self) -> list[object]:
        return [look_up(step, "type") for step in self._values["pipeline"]]

    def _essence(self, value: Any) -> Any:
        """What is left of a setting when only inference counts."""
        if not isinstance(value, dict):
            return value
        same_as = self.reading.rules.same_as
        return {
            key: _plain_name(same_as.get(item, item))
            if key == "type" and isinstance(item, str)
            else self._essence(item)
            for key, item in value.items()
            if not HARMLESS.fullmatch(str(key)) and (key, item) != ("eps", DEFAULT_EPS)
        }


class Pipeline(dict[str, Section]):
    """A test pipeline's steps, by class."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self.path, self.has_unknown = path, False

    def __missing__(self, name: str) -> NoReturn:
        reason = f"{self.path} has no {name}, which says how this model's input is made."
        raise Unreadable(Blocker(reason, {"training": {}} if self.has_unknown else None))  # That step's remedy is ours.


def close(values: Sequence[float], others: Sequence[float]) -> bool:
    pairs = zip(values, others, strict=False)
    return len(values) == len(others) and all(math.isclose(a, b, rel_tol=1e-6, abs_tol=1e-6) for a, b in pairs)


def _unknown_class(reason: str, name: str, implemented: Collection[str]) -> Blocker:
    alike = [stock for stock in implemented if stock in name]
    if not (alike := alike or difflib.get_close_matches(name, implemented, 1, MIN_LIKENESS)):
        return Blocker(reason)
    stock = max(alike, key=len)
    remedy: Settings = {"training": {"same_as": {name: stock}}}
    return Blocker(f"{reason} Call it the same as {stock} only if it computes the same.", remedy)


def _plain_name(name: str) -> str:
    name = name.rpartition(".")[2]  # Less any scope, such as `mmdet.`.
    return "BN" if BATCH_NORM.fullmatch(name) else "LN" if name == "LayerNorm" else name


@functools.cache
def _adapter(kind: Any) -> TypeAdapter:
    return TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False))


def _brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
