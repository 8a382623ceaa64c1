"""Sparse4D v2 and v3: camera-only detection, and tracking in v3."""

from typing import TYPE_CHECKING

from bevperc.models.family import Family
from bevperc.models.sparse4d.config import Sparse4DConfig
from bevperc.models.sparse4d.training import read_training

if TYPE_CHECKING:
    from bevperc.models.base import Model


def _create_model(config: Sparse4DConfig) -> "Model":
    from bevperc.models.sparse4d.model import Sparse4D  # Only now is PyTorch needed.

    return Sparse4D(config)


FAMILY = Family(Sparse4DConfig, _create_model, ("Sparse4D",), read_training)
