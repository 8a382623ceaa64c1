"""BEVFusion: cameras, LiDAR or both, to boxes, a map or both. BEV tensors are `[1, channel, x, y]`."""

from typing import TYPE_CHECKING

from bevperc.models.bevfusion.config import BevFusionConfig
from bevperc.models.bevfusion.training import read_training
from bevperc.models.family import Family

if TYPE_CHECKING:
    from bevperc.models.base import Model


def _create_model(config: BevFusionConfig) -> "Model":
    from bevperc.models.bevfusion.model import BevFusion  # Only now is PyTorch needed.

    return BevFusion(config)


FAMILY = Family(BevFusionConfig, _create_model, ("BEVFusion",), read_training)
