"""What the table of families holds for each. It needs no PyTorch, so a config can be read in a moment."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from bevperc.config import ModelConfig
from bevperc.config.fields import Settings
from bevperc.config.section import Section

if TYPE_CHECKING:
    from bevperc.models.base import Model


@dataclass(frozen=True)
class Family:
    config: type[ModelConfig]
    create_model: Callable[[Any], "Model"]  # From such a config.
    training_types: tuple[str, ...] = ()  # The values of `model.type` in the training configs that it reads.
    read_training: Callable[[Section, Section], Settings] | None = None  # From their `model` and test dataset.
