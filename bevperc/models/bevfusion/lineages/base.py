"""What each lineage tells about itself."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bevperc.config.fields import Settings
from bevperc.config.section import Section
from bevperc.models.bevfusion.head_config import BoxConvention

if TYPE_CHECKING:
    from bevperc.models.bevfusion.config import BevFusionConfig

Renames = Mapping[str, str | Callable[[re.Match[str]], str]]  # Patterns and their replacements, applied in order.


@dataclass(frozen=True)
class Lineage:
    box_convention: BoxConvention
    claims_config: Callable[[Section], bool]  # Given the training config's `model`.
    read_config: Callable[[Section, Section], Settings]  # Given that, and the test dataset.
    claims_weights: Callable[[Collection[str]], bool]  # Given the checkpoint's keys.
    checkpoint_key: Callable[["BevFusionConfig", str], str]  # Given one of our keys.


def renamed(key: str, renames: Renames) -> str:
    for pattern, replacement in renames.items():
        key = re.sub(pattern, replacement, key)
    return key
