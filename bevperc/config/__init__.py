"""Export configs: what a checkpoint does not say about its model."""

from bevperc.config.bevfusion import BevFusionConfig
from bevperc.config.common import ImageConfig, ResNetConfig, Strict
from bevperc.config.loading import Config, describe, is_url, load_config, presets
from bevperc.config.sparse4d import Sparse4DConfig

__all__ = [
    "BevFusionConfig",
    "Config",
    "ImageConfig",
    "ResNetConfig",
    "Sparse4DConfig",
    "Strict",
    "describe",
    "is_url",
    "load_config",
    "presets",
]
