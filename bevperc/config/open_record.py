"""A record in a file that people also keep their own keys in."""

import difflib
import functools
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from bevperc.config.fields import Strict


class OpenRecord(Strict):
    """It may have keys of the user's own, which are passed over. One that looks like a slip for ours is refused."""

    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _no_near_miss(cls, record: Any) -> Any:
        if isinstance(record, dict):
            _refuse_near_misses(cls, tuple(record))
        return record


@functools.lru_cache(256)
def _refuse_near_misses(kind: type[BaseModel], keys: tuple[object, ...]) -> None:
    ours = [field.alias or name for name, field in kind.model_fields.items()]
    for key in (str(key) for key in keys if key not in ours):
        for name in ours:
            # Beside the real key, only the closest likeness is a slip: `timestamp_ns` may well be the user's own.
            bar = 0.9 if name in keys or len(name) < 3 else 0.8
            if difflib.SequenceMatcher(None, key.lower(), name).ratio() >= bar:
                raise ValueError(
                    f"{key}: Extra inputs are passed over, but this is too like `{name}`. Correct or rename it"
                )
