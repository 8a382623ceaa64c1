"""Export configs: what a checkpoint does not say about its model."""

from bevperc.config.bevfusion import BevFusionConfig
from bevperc.config.common import ResNetConfig
from bevperc.config.fields import Strict, describe
from bevperc.config.images import ImageConfig, View
from bevperc.config.loading import Config, is_url, load_config, load_stored_config, presets
from bevperc.config.points import PointConfig
from bevperc.config.sparse4d import Sparse4DConfig

__all__ = [
    "BevFusionConfig",
    "Config",
    "ImageConfig",
    "PointConfig",
    "ResNetConfig",
    "Sparse4DConfig",
    "Strict",
    "View",
    "describe",
    "is_url",
    "load_config",
    "load_stored_config",
    "presets",
]
