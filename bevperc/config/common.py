"""The settings that every model has."""

from typing import Literal

from pydantic import Field, model_validator

from bevperc.config.fields import Names, Strict, require
from bevperc.config.heads import MapGrid
from bevperc.config.images import ImageConfig, View
from bevperc.config.points import PointConfig

MAX_CAMERAS = 32


class ResNetConfig(Strict):
    type: Literal["resnet"] = "resnet"
    depth: Literal[14, 18, 26, 34, 50, 101, 152] = 50
    width: int = Field(default=64, ge=1, le=256)


class ModelConfig(Strict):
    # Not stored in a bundle: a link can hold a secret, and the bundle has the weights themselves.
    checkpoint: str | None = Field(default=None, exclude=True)
    cameras: Names = ()
    images: ImageConfig | None = None
    classes: Names = ()

    @property
    def views(self) -> dict[str, View]:
        return self.images.views(self.cameras) if self.images else {}

    @property
    def cloud(self) -> PointConfig | None:
        """The points that the model reads, if it reads any."""
        return None

    @property
    def map_grid(self) -> MapGrid | None:
        return None

    @property
    def tracks(self) -> bool:
        return False

    @model_validator(mode="after")
    def _each_camera_has_a_view(self) -> "ModelConfig":
        require(len(self.cameras) <= MAX_CAMERAS, f"cameras has {len(self.cameras)} names; the most is {MAX_CAMERAS}")
        require(bool(self.cameras) == bool(self.images) and self.views is not None, "images and cameras go together")
        return self
