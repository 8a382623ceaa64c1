"""Holding a config to the one that training stored in its checkpoint."""

import logging
import math
from functools import reduce

from pydantic import ValidationError

from bevperc.config import describe
from bevperc.config.fields import flattened, look_up, merged
from bevperc.config.reading import Blocker, Reading
from bevperc.config.text import parse_python
from bevperc.errors import ConfigError
from bevperc.models.loading import Loaded, extend, validate
from bevperc.models.training import translate

logger = logging.getLogger(__name__)

TOLERANCE = 1e-4  # Relative. Configs round the same colour statistics differently.


def check_against_stored(loaded: Loaded, text: str) -> None:
    """Refuses any difference that changes answers, unless an `extends` file or the command makes it on purpose.

    To find them, the stored config takes the place of the base, and the same changes are laid over it.
    """
    about_training = {key: loaded.base.get(key) for key in ("training", "own_head")}
    reading = Reading(reduce(merged, loaded.changes, about_training))
    try:
        stored = translate(parse_python(text), reading)
        if any("classes" in (blocker.remedy or ()) for blocker in reading.blockers):  # It has no names, so ours count.
            stored = translate(
                parse_python(text), reading := Reading(reading.own | {"classes": [*loaded.config.classes]})
            )
    except ConfigError as error:
        logger.warning("The config in the checkpoint cannot be read, so yours was not compared with it. %s", error)
        return
    blockers = [blocker for blocker in reading.blockers if not _is_answered(blocker, loaded)]
    differences = [blocker.reason for blocker in blockers if blocker.certain]
    if stored.get("model", loaded.config.model) != loaded.config.model:
        differences.append(f"model is {loaded.config.model}, not {stored['model']}.")
    else:
        stored.pop("cameras", None)
        differences += _differences(loaded, stored)
    if differences:
        raise ConfigError(
            "The config differs from the one that this checkpoint was trained with.\n"
            + "".join(f"  - {difference}\n" for difference in differences)
            + "Leave out --config to use the checkpoint's own. If you mean it, state it in a file with `extends`."
        )
    for blocker in blockers:
        logger.warning("This part of the checkpoint's own config was not compared with yours: %s", blocker.reason)


def _is_answered(blocker: Blocker, loaded: Loaded) -> bool:
    """Whether it asks only for settings that the config has."""
    return all(look_up(loaded.base, name) is not None for name in flattened(blocker.remedy or {"": None}))


def _differences(loaded: Loaded, stored: dict[str, object]) -> list[str]:
    try:
        theirs = validate(extend(merged(loaded.base, stored), loaded.changes)).answer_settings()
    except ValidationError as error:
        return [f"The two do not fit together: {describe(error)}."]
    ours = loaded.config.answer_settings()
    return [
        f"{key} is {ours.get(key)}, not {theirs.get(key)}."
        for key in ours | theirs
        if not _same(ours.get(key), theirs.get(key))
    ]


def _same(a: object, b: object) -> bool:
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, int | float) and isinstance(b, int | float):
        return a == b if isinstance(a, int) and isinstance(b, int) else math.isclose(a, b, rel_tol=TOLERANCE)
    return a == b
