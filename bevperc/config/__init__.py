"""The settings that no model family owns, the files that hold them, and the reader of training configs."""

from bevperc.config.fields import Strict, describe
from bevperc.config.files import demo_presets, is_url, presets
from bevperc.config.images import ImageConfig, View
from bevperc.config.model import ModelConfig
from bevperc.config.points import PointConfig

__all__ = [
    "ImageConfig",
    "ModelConfig",
    "PointConfig",
    "Strict",
    "View",
    "demo_presets",
    "describe",
    "is_url",
    "presets",
]
