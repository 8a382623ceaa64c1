"""Sparse4D's settings. The defaults are the published models'."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from bevperc.config.common import MAX_CAMERAS, Fraction, ImageConfig, ModelConfig, ResNetConfig, SomeNames, TopK


class Sparse4DConfig(ModelConfig):
    model: Literal["sparse4d"]
    version: Literal[2, 3]
    cameras: Annotated[SomeNames, Field(max_length=MAX_CAMERAS)]
    classes: SomeNames
    images: ImageConfig
    backbone: ResNetConfig = ResNetConfig()
    width: int = Field(default=256, ge=8, le=1024, multiple_of=8)
    layers: int = Field(default=6, ge=2, le=24)
    instances: TopK
    bank_size: TopK
    boxes: TopK = 300
    confidence_decay: Fraction = 0.6
    tracking_threshold: Fraction = 0.2

    @property
    def point_range(self) -> None:
        """It reads no points."""

    @model_validator(mode="after")
    def _counts_agree(self) -> "Sparse4DConfig":
        if self.bank_size >= self.instances:
            raise ValueError(f"bank_size ({self.bank_size}) must be less than instances ({self.instances})")
        if self.boxes > self.instances:
            raise ValueError(f"boxes ({self.boxes}) must not exceed instances ({self.instances})")
        return self
