"""Sparse4D's settings. The defaults are the published models'."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from bevperc.config.backbones import ResNetConfig
from bevperc.config.fields import Count, Fraction, Positive, Settings, SomeNames, Strict, TopK, require
from bevperc.config.images import ImageConfig
from bevperc.config.model import ModelConfig
from bevperc.sensors.continuity import LONGEST_GAP

NEAR_FACES = ((0.45, 0, 0), (-0.45, 0, 0), (0, 0.45, 0), (0, -0.45, 0), (0, 0, 0.45), (0, 0, -0.45))


class KeyPoints(Strict):
    """Where an instance looks, in box lengths from its centre. A v3 checkpoint has fixed ones of its own."""

    fixed: Annotated[tuple[tuple[float, float, float], ...], Field(min_length=1, max_length=16)] = (
        (0, 0, 0),
        *NEAR_FACES,
    )
    learned: int = Field(default=6, ge=1, le=16)


class Sparse4DConfig(ModelConfig):
    model: Literal["sparse4d"]
    version: Literal[2, 3]
    cameras: SomeNames
    trained_cameras: Count | None = None  # How many training had. By default, as many as `cameras`.
    classes: SomeNames
    images: ImageConfig
    backbone: ResNetConfig = ResNetConfig()
    width: int = Field(default=256, ge=8, le=1024, multiple_of=8)
    layers: int = Field(default=6, ge=2, le=24)
    heads: Count = 8
    groups: Count = 8
    key_points: KeyPoints = KeyPoints()
    instances: TopK
    bank_size: TopK
    boxes: TopK = 300
    confidence_decay: Fraction = 0.6
    tracking_threshold: Fraction = 0.2
    default_interval: Positive = 0.5  # Seconds. Turns a displacement into a velocity when no time has passed.
    longest_gap: Positive = LONGEST_GAP

    @property
    def tracks(self) -> bool:
        return self.version == 3

    @classmethod
    def implied_by(cls, base: Settings, changes: Settings) -> Settings:
        implied = super().implied_by(base, changes)
        if "cameras" in changes and not base.get("trained_cameras") and isinstance(base.get("cameras"), list):
            implied["trained_cameras"] = len(base["cameras"]) or None
        return implied

    def consequences(self) -> list[str]:
        trained = self.trained_cameras or len(self.cameras)
        return [f"It runs with {len(self.cameras)} cameras, and its sampling keeps the scale of training's {trained}."]

    def answer_settings(self) -> Settings:
        settings = super().answer_settings() | {"trained_cameras": self.trained_cameras or len(self.cameras)}
        if self.version == 3:
            del settings["key_points.fixed"]  # The checkpoint's own are used.
        else:
            del settings["tracking_threshold"]
        return settings

    @model_validator(mode="after")
    def _counts_agree(self) -> "Sparse4DConfig":
        instances = f"instances ({self.instances})"
        require(self.bank_size < self.instances, f"bank_size ({self.bank_size}) must be less than {instances}")
        require(self.boxes <= self.instances, f"boxes ({self.boxes}) must not exceed {instances}")
        require(self.width % self.heads == self.width % self.groups == 0, "heads and groups must divide width")
        return self
