"""What one pass over a training config finds: all that blocks it, and what was assumed or ignored on the way."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from pydantic import Field

from bevperc.config.fields import Settings, Strict, look_up, merged
from bevperc.config.files import FILL_IN

ABSENT = object()


class TrainingRules(Strict):
    """The `training` section of an `extends` file."""

    ignore: tuple[str, ...] = ()  # Pipeline steps by type, and settings by dotted name.
    same_as: dict[str, str] = Field(default_factory=dict)  # A fork's classes, and the stock ones that they equal.


class Blocker(NamedTuple):
    reason: str
    remedy: Settings | None = None  # What an `extends` file could say to lift it.
    certain: bool = False  # Whether it is known to change answers. If not, it is only something that we cannot read.


class Unreadable(Exception):
    """Ends the reading of one part of a model. The other parts are still read."""

    def __init__(self, blocker: Blocker) -> None:
        self.blocker = blocker


class _Part(Protocol):
    def abandon(self) -> None: ...


class Reading:
    """`own` holds the user's settings, which stand in for whatever the training config lacks or gets wrong."""

    def __init__(self, own: Settings) -> None:
        self.own, self.rules = own, TrainingRules.model_validate(own.get("training") or {})
        self.blockers: list[Blocker] = []
        self.replaced: list[Blocker] = []  # Those for which the user's settings stand in.
        self.assumed: list[str] = []
        self.ignored: list[str] = []
        self.is_replaced = False  # Whether the user states the part that is being read.

    def states(self, setting: str) -> bool:
        return look_up(self.own, setting, ABSENT) is not ABSENT

    def block(self, reason: str, remedy: Settings | None = None, *, certain: bool = False) -> None:
        if (blocker := Blocker(reason, remedy, certain)) not in self.blockers:
            self.blockers.append(blocker)

    @contextmanager
    def part(self, setting: str, *sections: _Part | None) -> Iterator[None]:
        """Reads `sections` for our `setting`. If they are unreadable, that blocks unless the user states it."""
        outer, self.is_replaced = self.is_replaced, self.states(setting)
        try:
            yield
        except Unreadable as error:
            for section in filter(None, sections):
                section.abandon()
            if self.states(setting):
                self.replaced.append(error.blocker)
            else:
                self.block(error.blocker.reason, error.blocker.remedy, certain=error.blocker.certain)
        finally:
            self.is_replaced = outer

    def refusal(self, source: str | None) -> str:
        """Every blocker, and the `extends` file that would lift those that can be lifted."""
        lines = ["It cannot be exported as it is.", *(f"  - {blocker.reason}" for blocker in self.blockers)]
        remedies: Settings = {}
        for blocker in self.blockers:
            known = look_up(remedies, "training.ignore", [])
            remedies = merged(remedies, blocker.remedy or {})
            if more := look_up(blocker.remedy, "training.ignore"):
                remedies["training"]["ignore"] = list(dict.fromkeys(known + more))
        if remedies and all(blocker.remedy for blocker in self.blockers):
            parent = _yaml(source) if source else f"{FILL_IN}  # The config in the training run's folder."
            lines += ["Save this as a YAML file, check each line against your training code, and give it as --config:"]
            lines += ["", f"extends: {parent}"]
            for key, value in remedies.items():
                if isinstance(value, dict):
                    lines += [f"{key}:", *(f"  {name}: {_yaml(item)}" for name, item in value.items())]
                else:
                    lines.append(f"{key}: {_yaml(value)}")
        return "\n".join(lines)


def _yaml(value: object) -> str:
    """On one line, with quotes only where they are needed."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_yaml(key)}: {_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_yaml, value))}]"
    return value if isinstance(value, str) and re.fullmatch(r"[A-Za-z_/][\w./-]{5,}", value) else json.dumps(value)
